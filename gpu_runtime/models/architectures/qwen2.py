"""Qwen2 and Qwen2.5: biases on queries, keys and values, and an optional window on later layers."""

from dataclasses import replace

from ..config import DecoderConfig, read_decoder, read_window
from ..settings import Settings


def read(config: Settings) -> DecoderConfig:
    return replace(read_qwen(config), qkv_bias=True)


def read_qwen(config: Settings, default_head_dim: int | None = None) -> DecoderConfig:
    return read_decoder(
        config,
        default_positions=32768,
        default_kv_heads=32,
        default_head_dim=default_head_dim,
        window=read_window(config) if config.flag("use_sliding_window") else 0,
        first_window_layer=config.integer("max_window_layers", 28, least=0),
    )
