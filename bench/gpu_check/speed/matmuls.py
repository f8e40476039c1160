"""Each matmul of a prefill against cuBLAS: in turns, on the same values, both in CUDA graphs.

Ours also does its fused residual or activation, which cuBLAS is spared.
"""

from statistics import median
from typing import Any

import msgspec
import torch
from torch.nn.functional import linear, silu

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.lowering import lower
from ....kernels.operations import Matmul, Rows
from ..batch import Run
from ..probe import Findings
from ..rig import Rig, compare
from .operations import label, rig_for
from .shapes import Workload

LAUNCHES, REPEATS, TURNS = 8, 3, 3
CHECKED_ROWS, TOLERANCE = 16, 2**-6


def matmuls(workload: dict[str, Any]) -> Findings:
    work = msgspec.convert(workload, Workload)
    model = work.model()
    found = (op for op in model.program.operations if isinstance(op, Matmul))
    shapes = {label(op): op for op in found if op.input.rows is Rows.TOKENS}
    # Before our driver starts, which would have all of torch's kernels loaded at once.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    with Gpu() as gpu:
        for name, op in shapes.items():
            sizes = []
            for rows in (work.long_prompt_tokens // 4, work.long_prompt_tokens):
                with rig_for(gpu, work, model, [Run(count=rows)]) as rig:
                    sizes.append(_measure(rig, op, device))
            yield {name: sizes}


def _measure(rig: Rig, op: Matmul, device: str) -> dict[str, Any]:
    rows, inputs = rig.batch.tokens, op.input.width
    outputs = sum(part.shape[0] for part in op.weight.parts)
    values = torch.randn(rows, inputs, device=device, dtype=rig.dtype)
    weights = torch.randn(outputs, inputs, device=device, dtype=rig.dtype) / inputs**0.5
    rig.put(op.input, values.cpu())
    rig.put(op.weight, weights.cpu())
    rig.put(op.output, torch.zeros(rows, op.output.width))
    rig.run(launches := lower(op, rig.step))
    _check(rig, op, values, weights)

    our_spans, their_spans = [], []
    for _ in range(TURNS):
        our_spans.append(rig.seconds(launches * LAUNCHES, REPEATS))
        their_spans.append(_cublas_seconds(values, weights) if device == "cuda" else 0)
    ours, theirs = (1e6 * median(spans) / LAUNCHES for spans in (our_spans, their_spans))
    return {
        "rows": rows,
        "outputs": outputs,
        "inputs": inputs,
        "us": ours,
        "cublas_us": theirs or None,
        "tflops": 2 * rows * outputs * inputs / ours / 1e6,
    }


def _check(rig: Rig, op: Matmul, values: torch.Tensor, weights: torch.Tensor) -> None:
    """The speed of a wrong product is worth nothing."""
    sample = slice(None, None, len(values) // CHECKED_ROWS + 1)
    expected = linear(values[sample].float(), weights.float())
    if op.weight.gated:
        gate, up = expected.chunk(2, dim=1)
        expected = silu(gate) * up
    compare(rig.get(op.output)[sample], expected.cpu(), TOLERANCE)


def _cublas_seconds(values: torch.Tensor, weights: torch.Tensor) -> float:
    """Timed as `Rig.seconds` times ours."""
    output, graph = linear(values, weights), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            torch.mm(values, weights.T, out=output)
    marks = [torch.Event("cuda", enable_timing=True) for _ in range(REPEATS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return median(marks[i].elapsed_time(marks[i + 1]) for i in range(REPEATS)) / 1000
