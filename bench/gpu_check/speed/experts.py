"""One layer's mixture of experts, from a decode of one row to a prefill, with even routing."""

from dataclasses import replace
from typing import Any

import msgspec
import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.experts.launches import mix_experts
from ....kernels.operations import Matrix, MixExperts
from ....kernels.step import Bucket, row_stride
from ..batch import Batch, Run
from ..probe import Findings
from ..probes.experts import TOLERANCES, mixed, mixture_operation, routed
from ..rig import Rig, compare
from .shapes import DTYPE, MixtureShape

ROUTINGS = 8  # take turns, so that a decode's experts are seldom still in L2
SMALLEST_BUCKET, CHECKED_ROWS = 16, 2


def experts(shape: dict[str, Any]) -> Findings:
    sizes = msgspec.convert(shape, MixtureShape)
    op = mixture_operation(sizes.experts, sizes.chosen, sizes.hidden, sizes.intermediate)
    torch.manual_seed(0)
    weights = {
        matrix: (torch.randn(matrix.expert_rows, matrix.inputs) / matrix.inputs**0.5).bfloat16()
        for matrix in (op.gate_up, op.down)
    }
    with Gpu() as gpu:
        for rows in sizes.rows:
            most = max(rows, SMALLEST_BUCKET)
            with Rig(gpu, Batch([Run(count=rows)]), bucket=Bucket(most, 1, 1, False)) as rig:
                yield {f"{rows} rows": _measure(rig, op, weights)}


def _measure(rig: Rig, op: MixExperts, weights: dict[Matrix, torch.Tensor]) -> dict[str, float]:
    """Every expert has a copy of the same `weights`."""
    rows, count = rig.batch.tokens, op.scores.width
    for matrix, values in weights.items():
        for expert in range(count):
            rig.write(rig.weight(matrix).plus(expert * values.numel()), values)
    routings = torch.randn(ROUTINGS, rows, row_stride(count))
    rig.write(all_scores := rig.allocate("fp32", routings.numel()), routings)
    _check(rig, op, routings[0, :, :count], weights)

    launches, own_scores = [], rig.buffer(op.scores)
    for turn in range(ROUTINGS):
        route, *others = mix_experts(op, rig.step)
        scores = all_scores.plus(turn * routings[0].numel())
        arguments = tuple(scores if each == own_scores else each for each in route.arguments)
        launches += [replace(route, arguments=arguments), *others]
    seconds = rig.seconds(launches) / ROUTINGS
    choices = (routed(op, each[:, :count])[0].flatten().tolist() for each in routings)
    used = sum(len(set(each)) for each in choices) / ROUTINGS
    parameters = sum(values.numel() for values in weights.values())
    return {
        "us": 1e6 * seconds,
        "experts_used": used,
        "weight_bytes_per_second": used * parameters * DTYPE.itemsize / seconds,
        "tflops": 2 * rows * op.chosen * parameters / seconds / 1e12,
    }


def _check(
    rig: Rig, op: MixExperts, scores: torch.Tensor, weights: dict[Matrix, torch.Tensor]
) -> None:
    rig.put(op.input, values := torch.randn(len(scores), op.input.width).to(rig.dtype))
    rig.put(op.scores, scores)
    rig.put(op.output, torch.zeros(values.shape))
    rig.run(mix_experts(op, rig.step))
    gate_up, down = (each.expand(op.scores.width, -1, -1) for each in weights.values())
    expected = mixed(op, values[-CHECKED_ROWS:], scores[-CHECKED_ROWS:], gate_up, down)
    compare(rig.get(op.output)[-CHECKED_ROWS:], expected, TOLERANCES["bf16"])
