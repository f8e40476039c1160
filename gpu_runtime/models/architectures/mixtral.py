"""Mixtral: Mistral with a mixture of experts in place of every MLP."""

from dataclasses import replace

from ..config import DecoderConfig, read_decoder
from ..mixture import read_mixture
from ..settings import Settings


def read(config: Settings) -> DecoderConfig:
    config = config.with_defaults(rms_norm_eps=1e-5)
    if "rope_theta" not in config.section("rope_parameters"):
        config = config.with_defaults(rope_theta=1e6)
    window = config.integer("sliding_window", 0, least=0)
    dense = read_decoder(config, default_positions=131072, default_kv_heads=8, window=window)
    return replace(dense, mixture=read_mixture(config, dense.intermediate, range(dense.layers)))
