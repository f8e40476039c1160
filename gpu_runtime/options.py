"""An engine's settings. None means that the engine chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

DEFAULT_SEQUENCES = 256
DEFAULT_FRONTENDS = 16
MOST_FRONTENDS = 64  # HL_MAX_CONNECTIONS
DEFAULT_BATCHED_TOKENS = 512  # of the CPU device
DEFAULT_GPU_MEMORY_UTILIZATION = 0.92
LOAD_FORMATS = ("auto", "safetensors", "dummy")
QUANTIZATIONS = ("none", "int8")
SCHEDULING_POLICIES = ("priority", "fcfs")
LOOPS = ("persistent", "graph", "host")
ROLES = ("both", "prefill", "decode")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    model: str
    served_model_name: Sequence[str] = ()
    device: str = "auto"
    load_format: str = "auto"
    quantization: str = "none"
    seed: int = 0
    threads: int | None = None
    gpu_memory_utilization: float = DEFAULT_GPU_MEMORY_UTILIZATION
    loop: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    kv_cache_tokens: int | None = None
    enable_prefix_caching: bool = True
    speculate: str = "auto"
    scheduling_policy: str = SCHEDULING_POLICIES[0]
    max_frontends: int = DEFAULT_FRONTENDS
    frontend_timeout: float = 10.0
    role: Literal["both", "prefill", "decode"] | None = None  # None: it has no peers
    pull_timeout: float = 2.0
    kv_events: str | None = None
    kv_events_topic: str = ""

    @property
    def shares_blocks(self) -> bool:
        return self.role is not None and self.enable_prefix_caching
