"""Qwen3-MoE: Qwen3 with a mixture of experts in some or all layers, and one window for all."""

from dataclasses import replace

from ..config import DecoderConfig, read_decoder, read_window
from ..mixture import experts_key, read_mixture
from ..settings import Settings
from .qwen3 import with_qwen3_attention


def read(config: Settings) -> DecoderConfig:
    config = config.with_defaults(num_experts=128, num_experts_per_tok=8)
    window = read_window(config) if config.flag("use_sliding_window") else 0
    dense = read_decoder(config, default_positions=32768, default_kv_heads=4, window=window)
    dense = with_qwen3_attention(config, dense)
    layers = _sparse_layers(config, dense.layers)
    if not layers or config.get(experts_key(config)) == 0:
        return dense
    width = config.integer("moe_intermediate_size", 768)
    mixture = read_mixture(config, width, layers, renormalise=config.flag("norm_topk_prob"))
    return replace(dense, mixture=mixture)


def _sparse_layers(config: Settings, layers: int) -> list[int]:
    dense = config.get("mlp_only_layers", [])
    if not isinstance(dense, list) or any(type(layer) is not int for layer in dense):
        raise config.invalid("mlp_only_layers", "a list of layer numbers")
    step = config.integer("decoder_sparse_step", 1)
    return [layer for layer in range(step - 1, layers, step) if layer not in dense]
