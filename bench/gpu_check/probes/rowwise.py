"""Embedding, RMS norm, RoPE's angles and the gathering of logit rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels import operations as ops
from ....kernels.rowwise.launches import embed, gather_logit_rows, rms_norm, rope_angles
from ..batch import Batch, Run
from ..rig import Mismatch, Rig, compare

ROUNDING = {"bf16": 2**-8, "fp16": 2**-11}  # half a unit in the last place
FLOAT32_SLACK = 2e-6
VOCAB = 50


def _batch() -> Batch:
    runs = [Run(start=9), Run(count=2, logit_rows=0), Run(count=4, start=3, logit_rows=2)]
    return Batch(runs, vocab_size=VOCAB)


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _check(rig: Rig, output: ops.Buffer, expected: torch.Tensor, tolerance: float) -> float:
    if not rig.get(output, unused_rows=True)[len(expected) :].isnan().all():
        raise Mismatch("a row past the step's count was written")
    return compare(rig.get(output), expected, tolerance)


def _embed(gpu: Gpu, dtype: str, width: int, scale: float = 1.0, quantised: bool = False) -> float:
    table = ops.Matrix((ops.Tensor("table", (VOCAB, width)),), quantised=quantised)
    op = ops.Embed(table, ops.Buffer("residual", width), scale)
    batch = _batch()
    tokens = [token for run in batch.runs for token in run.tokens[run.start :]]
    with Rig(gpu, batch, dtype=dtype) as rig:
        rig.put(table, values := _random(VOCAB, width))
        rig.run(embed(op, rig.step))
        return _check(rig, op.output, rig.as_stored(table, values)[tokens] * scale, 0)


def _embed_far(gpu: Gpu) -> float:
    """Of a table with over 2**32 elements, only the one row that is read exists."""
    token, width = 1_100_000, 4096
    op = ops.Embed(ops.Matrix((ops.Tensor("row", (1, width)),)), ops.Buffer("residual", width))
    with Rig(gpu, Batch([Run(tokens=[token])])) as rig:
        row, stored = _random(1, width).to(rig.dtype), rig.weight(op.table)
        rig.put(op.table, row)
        (launch,) = embed(op, rig.step)
        table = stored.plus(-token * width)
        arguments = tuple(table if value == stored else value for value in launch.arguments)
        rig.run([replace(launch, arguments=arguments)])
        return _check(rig, op.output, row, 0)


def _rms_norm(gpu: Gpu, dtype: str, width: int, rows: ops.Rows = ops.Rows.TOKENS) -> float:
    source, output = ops.Buffer("residual", width, rows), ops.Buffer("normed", width, rows)
    op = ops.RmsNorm(source, ops.Vector((ops.Tensor("weight", (width,)),)), output, 1e-5)
    batch = _batch()
    count = batch.tokens if rows is ops.Rows.TOKENS else batch.logit_rows
    # From rows that epsilon governs to rows whose squares no 16-bit float could hold.
    values = _random(count, width) * torch.logspace(-3, 4, count)[:, None]
    weight = _random(width)
    expected = torch.rms_norm(values.double(), [width], weight.double(), op.epsilon)
    with Rig(gpu, batch, dtype=dtype) as rig:
        rig.put(source, values)
        rig.put(op.weight, weight)
        rig.run(rms_norm(op, rig.step))
        return _check(rig, output, expected, ROUNDING[dtype] + FLOAT32_SLACK)


def _rope_angles(gpu: Gpu, width: int, scale: float) -> float:
    frequencies = 500_000 ** -(torch.arange(0, width, 2) / width)
    op = ops.RopeAngles(
        ops.Constants(tuple(frequencies.tolist())), scale, ops.Buffer("angles", width)
    )
    positions = torch.tensor([0, 1, 2, 355, 8191, 105_616, 131_071, 654_321, 10_485_759])
    angles = (positions[:, None] * frequencies).double()  # rounded to float32, as in transformers
    with Rig(gpu, Batch([Run(count=len(positions))])) as rig:
        rig.write(rig.step.scheduler.position, positions)
        rig.run(rope_angles(op, rig.step))
        expected = torch.cat([angles.cos(), angles.sin()], 1) * scale
        return _check(rig, op.output, expected, FLOAT32_SLACK)


def _gather(gpu: Gpu, dtype: str, name: str, width: int) -> float:
    op = ops.GatherLogitRows(ops.Buffer(name, width), ops.Buffer(name, width, ops.Rows.LOGITS))
    batch = _batch()
    with Rig(gpu, batch, dtype=dtype) as rig:
        rig.put(op.input, _random(batch.tokens, width))
        rig.run(gather_logit_rows(op, rig.step))
        return _check(rig, op.output, rig.get(op.input)[[0, 5, 6]], 0)


def _no_logit_rows(gpu: Gpu) -> float:
    source, gathered = ops.Buffer("residual", 72), ops.Buffer("residual", 72, ops.Rows.LOGITS)
    with Rig(gpu, Batch([Run(count=3, logit_rows=0)])) as rig:
        rig.put(source, _random(3, 72))
        rig.run(gather_logit_rows(ops.GatherLogitRows(source, gathered), rig.step))
        return _check(rig, gathered, torch.empty(0, 72), 0)


CASES: dict[str, Callable[[Gpu], float]] = {
    "embed bf16": partial(_embed, dtype="bf16", width=4096),
    "embed fp16 ragged and scaled": partial(_embed, dtype="fp16", width=1030, scale=54.5),
    "embed int8 ragged and scaled": partial(
        _embed, dtype="bf16", width=1030, scale=54.5, quantised=True
    ),
    "embed from a large table": _embed_far,
    "rms_norm bf16": partial(_rms_norm, dtype="bf16", width=4096),
    "rms_norm fp16 ragged": partial(_rms_norm, dtype="fp16", width=75),
    "rms_norm of logit rows": partial(_rms_norm, dtype="fp16", width=75, rows=ops.Rows.LOGITS),
    "rms_norm of several tiles": partial(_rms_norm, dtype="bf16", width=16_500),
    "rope_angles": partial(_rope_angles, width=128, scale=1.0),
    "rope_angles ragged and scaled": partial(_rope_angles, width=150, scale=1.14),
    "gather fp32": partial(_gather, dtype="bf16", name="residual", width=1030),
    "gather bf16": partial(_gather, dtype="bf16", name="attended", width=4096),
    "gather fp16 ragged": partial(_gather, dtype="fp16", name="attended", width=75),
    "gather of no rows": _no_logit_rows,
}
