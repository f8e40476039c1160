"""Granite: Llama with multipliers on the embedding, attention, each branch and the logits."""

from dataclasses import replace

from ..config import DecoderConfig, Multipliers
from ..settings import Settings
from . import llama

# Their products and squares stay well inside float32.
_LEAST, _MOST = 1e-6, 1e6


def read(config: Settings) -> DecoderConfig:
    def multiplier(key: str) -> float:
        return config.number(key, 1, least=_LEAST, most=_MOST)

    multipliers = Multipliers(
        embedding=multiplier("embedding_multiplier"),
        attention=multiplier("attention_multiplier"),
        residual=multiplier("residual_multiplier"),
        logits=1 / multiplier("logits_scaling"),
    )
    return replace(llama.read(config), multipliers=multipliers)
