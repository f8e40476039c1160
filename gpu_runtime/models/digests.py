"""A model's part of a fingerprint: digests that compare, and settings that name a difference."""

from collections.abc import Set

import msgspec
import xxhash

from ...nic.engine_info import TextAssets
from .config import DecoderConfig
from .rope import rope_settings
from .settings import Settings
from .weights import Dtype

_LONGEST_VALUE = 32


def digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(value, order="sorted"))


def config_digest(config: DecoderConfig) -> str:
    return digest({name: value for name, value in vars(config).items() if value is not None})


def compact(text: TextAssets) -> TextAssets:
    """Indentation and line ends in tokenizer.json do not count.

    Nor does the tool template: pools keep blocks under names that were hashed without it.
    """
    tokenizer = msgspec.json.format(text.tokenizer_json, indent=-1)
    return msgspec.structs.replace(text, tokenizer_json=tokenizer, tool_template=None)


def named_settings(
    file: Settings, config: DecoderConfig, dtypes: Set[Dtype], text: TextAssets
) -> dict[str, dict[str, str]]:
    """The names are fixed and the values short, whatever the model's files hold."""
    rope = {f"RoPE {name}": value for name, value in rope_settings(file).items()}
    settings = _decoder(config) | _optional(config) | rope
    return {
        "weights": {"dtype": "+".join(sorted(dtype.name.lower() for dtype in dtypes))},
        "config": {name: _short(value) for name, value in settings.items()},
        "tokenizer": {
            "tokenizer": digest(text.tokenizer_json),
            "chat template": digest(text.chat_template),
            "special tokens": digest(text.special_tokens),
            "end tokens": digest(text.end_ids),
            "sampling defaults": digest(text.sampling_defaults),
        },
    }


def _decoder(config: DecoderConfig) -> dict[str, object]:
    """Under config.json's names, where one key decides the matter."""
    return {
        "vocab_size": config.embedding_rows,
        "hidden_size": config.hidden,
        "intermediate_size": config.intermediate,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads.query,
        "num_key_value_heads": config.heads.kv,
        "head_dim": config.heads.width,
        "sliding_window": max(config.windows) or None,
        "rms_norm_eps": config.norm_epsilon,
        "tie_word_embeddings": config.tied,
        "mlp_bias": config.mlp_bias,
        "QKV bias": config.qkv_bias,
        "attention output bias": config.output_bias,
        "QK norm": config.qk_norm,
        "longest context": config.rope.max_positions,
    }


def _optional(config: DecoderConfig) -> dict[str, object]:
    named: dict[str, object] = {}
    if mixture := config.mixture:
        named |= {
            "experts": mixture.experts,
            "num_experts_per_tok": mixture.chosen,
            "expert width": mixture.intermediate,
            "norm_topk_prob": mixture.renormalise,
            "layers with experts": len(mixture.layers),
        }
    if config.multipliers:
        named |= {f"{name} multiplier": value for name, value in vars(config.multipliers).items()}
    return named


def _short(value: object) -> str:
    # A key that the model's kind of RoPE does not read may hold anything.
    text = "unset" if value is None else str(value).lower().removesuffix(".0")
    return text[:_LONGEST_VALUE].encode("ascii", "replace").decode()
