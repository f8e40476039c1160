"""The models that are measured: real shapes, with random weights that take no time to make."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ....gpu_runtime.models.dummy import DummyWeights
from ....gpu_runtime.models.load import Model, load_model
from ....gpu_runtime.models.weights import Dtype, chunk_shapes
from ....kernels.operations import Tensor

DTYPE = Dtype.BF16

_COMMON = {"dtype": "bfloat16", "hidden_act": "silu", "num_key_value_heads": 8, "head_dim": 128}
LLAMA_3_8B = _COMMON | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
}
QWEN3_0_6B = _COMMON | {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000000.0,
    "tie_word_embeddings": True,
}


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    config: dict[str, Any]
    options: dict[str, Any] = {}  # fields of EngineOptions
    prompt_tokens: int = 128  # of each stream that decodes
    streams: int = 64  # in the batch of decodes
    long_prompt_tokens: int = 4096
    window_seconds: float = 2.0

    def model(self) -> Model:
        return random_model(self.config, self.options.get("quantization", "none"))


WORKLOADS = {"llama-3-8b": Workload(config=LLAMA_3_8B), "qwen3-0.6b": Workload(config=QWEN3_0_6B)}


class MixtureShape(msgspec.Struct, frozen=True):
    experts: int
    chosen: int
    hidden: int
    intermediate: int  # a multiple of 16, as is `hidden`
    rows: tuple[int, ...] = (1, 16, 64, 256, 1024, 4096)


MIXTURES = {
    "qwen3-30b-a3b": MixtureShape(128, 8, 2048, 768),
    "mixtral-8x7b": MixtureShape(8, 2, 4096, 14336),
    "granite-1b-a400m": MixtureShape(32, 8, 1024, 512),
}


def random_model(config: dict[str, Any], quantization: str = "none") -> Model:
    with tempfile.TemporaryDirectory(prefix="hostless-") as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        model = load_model(folder, load_format="dummy", quantization=quantization)
    # With no tokenizer, the sampler would see only the first few hundred logits.
    return replace(model, weights=RepeatedWeights(), vocab_size=config["vocab_size"])


class RepeatedWeights:
    """Chunks of one shape are all cut from the same random rows, each from another row on."""

    SPARE_ROWS = 251

    def __init__(self) -> None:
        self._random = DummyWeights(DTYPE, seed=0)
        self._rows: dict[tuple[int, ...], NDArray[Any]] = {}
        self._cuts = 0

    def dtype(self, tensor: Tensor) -> Dtype:
        return DTYPE

    def chunks(self, tensor: Tensor) -> Iterator[tuple[int, NDArray[Any]]]:
        if len(tensor.shape) == 1:
            yield from self._random.chunks(tensor)
            return
        for first, shape in chunk_shapes(tensor, DTYPE):
            if shape not in self._rows:
                source = Tensor("rows", (shape[0] + self.SPARE_ROWS, shape[1]))
                self._rows[shape] = np.concatenate(
                    [rows for _, rows in self._random.chunks(source)]
                )
            self._cuts += 1
            yield first, self._rows[shape][self._cuts % self.SPARE_ROWS :][: shape[0]]
