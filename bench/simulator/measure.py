"""Measures a profile on this machine, with a real engine and a real mover."""

import os
import platform
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from ...errors import HostlessError
from ...gpu_runtime.capacity import without_blocks
from ...gpu_runtime.models.load import load_model
from ...gpu_runtime.options import DEFAULT_BATCHED_TOKENS, EngineOptions
from ...kvfabric.block_names import BlockNames
from ...nic.address import LOOPBACK, Address
from ...nic.cluster_key import ClusterKey
from ...nic.link import EngineLink
from ...ringbuf.records import BLOCK_TOKENS
from ..copy_rate.contenders import Contender
from ..copy_rate.pair import Pair
from ..servers import HOSTLESS_COMMAND, Launch, free_port, running_engine
from .fit import fit
from .profile import LinkCosts, Profile
from .timings import PATIENCE_SECONDS, Effort, Timings

# The options that bear on a step's time, or on what can be measured.
MEASURED_OPTIONS = (
    "device",
    "threads",
    "loop",
    "load_format",
    "quantization",
    "gpu_memory_utilization",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "kv_cache_tokens",
)
LATENCY_SECONDS = 0.0001
NIC_BYTES_PER_SECOND = 20e9
COPIED_BYTES, MOST_COPIED_BLOCKS, COPIES = 128 << 20, 4096, 5
FULL_EFFORT = Effort()


def engine_flags(options: EngineOptions) -> list[str]:
    values = {name.replace("_", "-"): getattr(options, name) for name in MEASURED_OPTIONS}
    return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


async def measure(
    options: EngineOptions, fabric: str, folder: Path = Path(), effort: Effort = FULL_EFFORT
) -> Profile:
    """A model's relative path starts at `folder`."""
    name = str(folder / options.model) if os.path.isdir(folder / options.model) else options.model
    max_positions = load_model(name, load_format=options.load_format).max_positions
    seats = without_blocks(options, max_positions, DEFAULT_BATCHED_TOKENS).seats
    key, address = ClusterKey.random(), Address(LOOPBACK, free_port())
    flags = [*engine_flags(options), f"--listen={address}", "--fabric=shm", "--shutdown-timeout=0"]
    command = [*HOSTLESS_COMMAND, "engine", "--speculate=off", *flags, "--", name]
    launch = Launch("The engine to measure", command, {**os.environ, **key.environment()})
    async with running_engine(launch):
        link = EngineLink(address, key, BlockNames, PATIENCE_SECONDS)
        try:
            await link.open(PATIENCE_SECONDS)
            timings = Timings(link, seats, effort)
            samples = await timings.take()
        except TimeoutError:
            raise HostlessError(
                f"The engine gave no token for {PATIENCE_SECONDS:g} s; measure a smaller model."
            ) from None
        finally:
            await link.close()
    engine, offer = link.engine, link.engine.kv
    assert offer is not None
    on_gpu = offer.fingerprint.settings["kv_layout"]["device"] == "cuda"
    costs, error = fit(samples)
    longest = len(timings.longest_prompt)
    streams = max(sample.rows // sample.steps for sample in samples)
    rate, link_source = _link_rate(offer.block_bytes, "verbs" if on_gpu else fabric)
    return Profile(
        model=options.model,
        device="cuda" if on_gpu else "cpu",
        measured_on=f"{platform.node()}, {engine.device}, {time.strftime('%Y-%m-%d')}",
        sources={
            "step_seconds": f"Measured: fitted to {len(samples)} timings of prompts of up to "
            f"{longest} tokens and batches of up to {streams} decodes, with an error of "
            f"{error:.1%} (root mean square).",
            "link": f"{link_source} The latency is assumed.",
        },
        step_seconds=costs,
        link=LinkCosts(latency=LATENCY_SECONDS, bytes_per_second=rate),
        block_bytes=offer.block_bytes,
        attention_parity=offer.attention_parity,
        vocab_size=engine.limits.vocab_size,
        max_positions=max_positions,
        kv_cache_tokens=offer.blocks * BLOCK_TOKENS,
        max_num_batched_tokens=_gpu_batched_tokens() if on_gpu else DEFAULT_BATCHED_TOKENS,
    )


def _link_rate(block_bytes: int, fabric: str) -> tuple[float, str]:
    if fabric == "verbs":
        return NIC_BYTES_PER_SECOND, "Assumed: a 200 Gb/s port at 80% of its rate."
    fabric = "tcp" if fabric == "tcp" else "shm"
    blocks = min(max(COPIED_BYTES // block_bytes, 1), MOST_COPIED_BLOCKS)
    with ExitStack() as stack:
        pair = Pair(Contender("The mover", "mover", fabric), block_bytes, blocks, None, stack)
        rate = median(pair.copy(min(blocks, 1024)) for _ in range(COPIES))
    return float(f"{rate:.3g}"), f"Measured: the mover over {fabric}, within that machine."


def _gpu_batched_tokens() -> int:
    from ...gpu_runtime.cuda.driver import Gpu
    from ...gpu_runtime.cuda.memory_plan import Card

    with Gpu() as gpu:
        return Card(gpu.chip.name, *gpu.memory_info()).batched_tokens
