"""Llama 1 to 3, and the many models saved under its name."""

from dataclasses import replace

from ..config import DecoderConfig, read_decoder
from ..settings import Settings


def read(config: Settings) -> DecoderConfig:
    return replace(
        read_decoder(config, default_positions=2048),
        qkv_bias=config.flag("attention_bias"),
        output_bias=config.flag("attention_bias"),
        mlp_bias=config.flag("mlp_bias"),
    )
