"""Granite-MoE: Granite with a mixture of experts in place of every MLP."""

from dataclasses import replace

from ..config import DecoderConfig
from ..mixture import read_mixture
from ..settings import Settings
from . import granite


def read(config: Settings) -> DecoderConfig:
    dense = granite.read(config)
    mixture = read_mixture(config, dense.intermediate, range(dense.layers))
    return replace(dense, mixture=mixture, mlp_bias=False)
