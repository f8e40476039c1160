"""Gives a checkpoint's routers and experts one spelling, Qwen's, with one matrix in each tensor.

Mixtral and Granite are published under other names, Granite with all of a layer's experts fused in
two tensors. `transformers` 5 holds every architecture fused, and can save it so.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...kernels.operations import Tensor
from .files import damaged, quoted
from .mixture import MAX_EXPERTS
from .shard import StoredTensor
from .weights import Dtype

_IN_BLOCK = re.compile(r"(model\.layers\.\d+)\.(?:mlp|block_sparse_moe)\.(.+)")
_ROUTERS = ("gate.weight", "router.weight", "router.layer.weight")
_MIXTRAL = re.compile(r"experts\.(\d+)\.(w[123])\.weight")
MIXTRAL_PARTS = {"w1": "gate", "w3": "up", "w2": "down"}
_FUSED = {
    "experts.gate_up_proj": ("gate", "up"),
    "experts.down_proj": ("down",),
    "input_linear.weight": ("gate", "up"),
    "output_linear.weight": ("down",),
}


def router_name(layer: str) -> str:
    return f"{layer}.mlp.gate.weight"


def expert_name(layer: str, expert: int | str, part: str) -> str:
    return f"{layer}.mlp.experts.{expert}.{part}_proj.weight"


def respelt(stored: StoredTensor) -> Iterator[tuple[str, StoredTensor]]:
    """What a stored tensor holds, by the program's names. Each keeps the file's, for messages."""
    found = _IN_BLOCK.fullmatch(stored.tensor.name)
    layer, rest = found.groups() if found else ("", "")
    if rest in _ROUTERS:
        yield router_name(layer), stored
    elif single := _MIXTRAL.fullmatch(rest):
        yield expert_name(layer, single[1], MIXTRAL_PARTS[single[2]]), stored
    elif rest in _FUSED:
        yield from _unfused(stored, layer, _FUSED[rest])
    else:
        yield stored.tensor.name, stored


def _unfused(
    stored: StoredTensor, layer: str, parts: tuple[str, ...]
) -> Iterator[tuple[str, StoredTensor]]:
    shape = stored.tensor.shape
    if len(shape) != 3 or not 0 < shape[0] <= MAX_EXPERTS or shape[1] % len(parts):
        raise damaged(
            stored.path,
            f"has {quoted(stored.tensor.name)} of shape {quoted(shape)}, which is not the "
            f"{' and '.join(parts)} matrices of 1 to {MAX_EXPERTS} experts",
        )
    experts, all_rows, columns = shape
    rows, offset = all_rows // len(parts), stored.offset
    size = rows * columns * Dtype(stored.dtype_name).itemsize
    for expert in range(experts):
        for index, part in enumerate(parts):
            name = f"{stored.tensor.name}[{expert}, {index * rows}:{(index + 1) * rows}]"
            piece = replace(stored, tensor=Tensor(name, (rows, columns)), offset=offset)
            yield expert_name(layer, expert, part), piece
            offset += size
