"""Spells a tiny model's experts as its architecture is published."""

import re

import numpy as np
from numpy.typing import NDArray

from ..gpu_runtime.models.expert_names import MIXTRAL_PARTS

Tensors = dict[str, NDArray[np.float32]]


def as_published(tensors: Tensors, architecture: str) -> Tensors:
    if architecture == "mixtral":
        return {_mixtral_name(name): values for name, values in tensors.items()}
    return _granite_tensors(tensors) if architecture == "granitemoe" else tensors


def _mixtral_name(name: str) -> str:
    for theirs, ours in MIXTRAL_PARTS.items():
        name = name.replace(f".{ours}_proj.", f".{theirs}.")
    return name.replace(".mlp.", ".block_sparse_moe.")


def _granite_tensors(tensors: Tensors) -> Tensors:
    """The tensors come expert by expert, gate before up, which is their order when fused."""
    published: Tensors = {}
    fused: dict[str, dict[str, list[NDArray[np.float32]]]] = {}
    for name, values in tensors.items():
        if found := re.fullmatch(r"(.+)\.mlp\.experts\.(\d+)\.(\w+)_proj\.weight", name):
            layer, expert, part = found.groups()
            linear = "output_linear" if part == "down" else "input_linear"
            experts = fused.setdefault(f"{layer}.block_sparse_moe.{linear}.weight", {})
            experts.setdefault(expert, []).append(values)
        else:
            published[name.replace(".mlp.gate.", ".block_sparse_moe.router.layer.")] = values
    for name, experts in fused.items():
        published[name] = np.stack([np.vstack(parts) for parts in experts.values()])
    return published
