"""Tiny random models, in folders that both Hostless and `transformers` load."""

import json
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import HostlessError
from ..gpu_runtime.models import byte_tokenizer
from ..gpu_runtime.models.architectures import ARCHITECTURES, read_config
from ..gpu_runtime.models.checkpoint import INDEX_FILE, SINGLE_FILE
from ..gpu_runtime.models.decoder import build_program, program_tensors
from ..gpu_runtime.models.dummy import DTYPE_NAMES
from ..gpu_runtime.models.settings import Settings
from ..gpu_runtime.models.weights import Dtype, from_float32
from ..kernels.operations import Tensor
from .tiny_experts import as_published

_WORDS = (
    "user assistant system Hello The the and of to in is it that for you with was on are as this "
    "be at have from or one by not what all were when we there can your which their said world "
    "about time"
)
_TOKENIZER = byte_tokenizer.byte_tokenizer_json(
    [word if n < 5 else f" {word}" for n, word in enumerate(_WORDS.split())]
)
VOCAB_SIZE = len(json.loads(_TOKENIZER)["model"]["vocab"])
END_ID = byte_tokenizer.SPECIAL_TOKENS.index(byte_tokenizer.END_TOKEN)

_CONFIG = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": END_ID,
}
_GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.25,
}
_PARTICULARS: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 24},
    "qwen3": {"head_dim": 32},
    "granite": _GRANITE,
    "mixtral": {
        "head_dim": 16,  # without it, `transformers` cannot scale Mixtral's RoPE
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "intermediate_size": 96,
    },
    "qwen3_moe": {
        "head_dim": 32,
        "num_experts": 8,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 48,
        "norm_topk_prob": True,
    },
    "granitemoe": {
        **_GRANITE,
        "num_local_experts": 6,
        "num_experts_per_tok": 3,
        "intermediate_size": 40,
    },
}
_MARK = "hostless_tiny_model"  # a key of config.json
_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    SINGLE_FILE,
)


def write_tiny_model(
    folder: Path,
    architecture: str = "llama",
    *,
    dtype: str = "bf16",
    seed: int = 0,
    shards: int = 1,
    **config_overrides: Any,
) -> Path:
    """Writes a whole model and returns its folder. A tensor depends on its name, shape and seed."""
    stored_as = Dtype(dtype.upper())
    config = {
        "architectures": [ARCHITECTURES[architecture].class_name],
        "model_type": architecture,
        "dtype": next(name for name, known in DTYPE_NAMES.items() if known is stored_as),
        **_CONFIG,
        **_PARTICULARS.get(architecture, {}),
        **config_overrides,
    }
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", config)
    _write_json(folder / "generation_config.json", {"eos_token_id": config["eos_token_id"]})
    _write_tokenizer(folder)
    program = build_program(read_config(Settings(folder / "config.json", config)))
    tensors = {tensor.name: _random_values(tensor, seed) for tensor in program_tensors(program)}
    _write_checkpoint(folder, as_published(tensors, architecture), stored_as, shards)
    return folder


def write_for_user(folder: Path, architecture: str, dtype: str, seed: int) -> None:
    """It overwrites nothing but a model that it wrote itself."""
    if architecture not in ARCHITECTURES:
        raise HostlessError(
            f"There is no architecture {architecture!r}; choose one of {', '.join(ARCHITECTURES)}."
        )
    try:
        if folder.exists() and any(folder.iterdir()) and not _holds_tiny_model(folder):
            raise HostlessError(f"{folder} holds other files; name a new or empty folder.")
        write_tiny_model(folder, architecture, dtype=dtype, seed=seed, **{_MARK: True})
    except OSError as error:
        raise HostlessError(
            f"Cannot write a model to {folder} ({error.strerror}); name another folder."
        ) from error


def _holds_tiny_model(folder: Path) -> bool:
    config = folder / "config.json"
    only_ours = all(file.name in _FILES and not file.is_symlink() for file in folder.iterdir())
    return only_ours and config.is_file() and f'"{_MARK}"'.encode() in config.read_bytes()


def _random_values(tensor: Tensor, seed: int) -> NDArray[np.float32]:
    """Large enough that every part of the model moves the logits, so that a wrong kernel shows."""
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode())])
    values = random.standard_normal(tensor.shape, np.float32)
    if tensor.name.endswith(".bias"):
        return 0.3 * values
    if len(tensor.shape) == 1:
        return 1 + 0.25 * values
    # Attention is sharp and logits are far apart, yet keys in 16 bits lose little.
    sharp = any(part in tensor.name for part in ("q_proj", "embed_tokens", "lm_head"))
    return values * ((2 if sharp else 1) / math.sqrt(tensor.shape[1]))


def _write_tokenizer(folder: Path) -> None:
    (folder / "tokenizer.json").write_bytes(_TOKENIZER)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": byte_tokenizer.END_TOKEN,
        "pad_token": byte_tokenizer.SPECIAL_TOKENS[0],
        "chat_template": byte_tokenizer.CHAT_TEMPLATE,
    }
    _write_json(folder / "tokenizer_config.json", settings)


def _write_checkpoint(
    folder: Path, tensors: Mapping[str, NDArray[np.float32]], dtype: Dtype, shards: int
) -> None:
    if shards == 1:
        _write_shard(folder / SINGLE_FILE, tensors, dtype)
        return
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(tensors)[shard::shards]
        _write_shard(folder / file, {name: tensors[name] for name in names}, dtype)
        weight_map |= dict.fromkeys(names, file)
    _write_json(folder / INDEX_FILE, {"metadata": {}, "weight_map": weight_map})


def _write_shard(path: Path, tensors: Mapping[str, NDArray[np.float32]], dtype: Dtype) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        start = len(data)
        data += from_float32(values, dtype).tobytes()
        offsets = [start, len(data)]
        header[name] = {"dtype": dtype.value, "shape": values.shape, "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n")
