"""Qwen3: Qwen2 with a norm on each query and key head, and biases only if asked for."""

from dataclasses import replace

from ..config import DecoderConfig
from ..settings import Settings
from .qwen2 import read_qwen


def read(config: Settings) -> DecoderConfig:
    return with_qwen3_attention(config, read_qwen(config, default_head_dim=128))


def with_qwen3_attention(config: Settings, decoder: DecoderConfig) -> DecoderConfig:
    return replace(
        decoder,
        qk_norm=True,
        qkv_bias=config.flag("attention_bias"),
        output_bias=config.flag("attention_bias"),
    )
