"""What a config says about a mixture of experts."""

from collections.abc import Iterable
from dataclasses import dataclass

from .settings import Settings

MAX_EXPERTS = 1024


@dataclass(frozen=True)
class Mixture:
    experts: int
    chosen: int  # for each token
    intermediate: int  # of one expert
    renormalise: bool  # the chosen experts' shares sum to one
    layers: tuple[int, ...]  # the others have a plain MLP


def read_mixture(
    config: Settings, intermediate: int, layers: Iterable[int], *, renormalise: bool = True
) -> Mixture:
    experts = config.integer(experts_key(config), 8, most=MAX_EXPERTS)
    chosen = config.integer("num_experts_per_tok", 2, most=experts)
    return Mixture(experts, chosen, intermediate, renormalise, tuple(layers))


def experts_key(config: Settings) -> str:
    """`transformers` 5 saves the first for every architecture; Qwen publishes the second."""
    return "num_local_experts" if "num_local_experts" in config else "num_experts"
