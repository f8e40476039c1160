"""Mistral: Llama with a sliding window."""

from ..config import DecoderConfig, read_decoder, read_window
from ..settings import Settings


def read(config: Settings) -> DecoderConfig:
    return read_decoder(
        config, default_positions=131072, default_kv_heads=8, window=read_window(config)
    )
