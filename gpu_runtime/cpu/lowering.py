"""Turns an operation into the fields of an `HlOperation`, with offsets in place of names."""

from typing import Any, assert_never

from ..._native import lib
from ...kernels import operations as ops
from .memory_plan import ActivationPlan, WeightPlan


def lower(op: ops.Operation, weights: WeightPlan, activations: ActivationPlan) -> dict[str, Any]:
    def record(kind: int, source: ops.Buffer, target: ops.Buffer, **fields: Any) -> dict[str, Any]:
        return {
            "kind": kind,
            "on_logit_rows": target.rows is ops.Rows.LOGITS,
            "input": activations.places[source],
            "output": activations.places[target],
            **fields,
        }

    def matrix(weight: ops.Matrix) -> dict[str, int]:
        place = weights.places[weight]
        return {"weight": place.offset, "dtype": place.dtype, "gated": place.gated}

    match op:
        case ops.Embed():
            return record(
                lib.HL_OP_EMBED, op.output, op.output, scalar=op.scale, **matrix(op.table)
            )
        case ops.RmsNorm():
            weight = weights.offset(op.weight)
            return record(lib.HL_OP_RMS_NORM, op.input, op.output, weight=weight, scalar=op.epsilon)
        case ops.Matmul():
            return record(
                lib.HL_OP_MATMUL,
                op.input,
                op.output,
                second=weights.offset(op.bias),
                accumulate=op.accumulate,
                **matrix(op.weight),
            )
        case ops.MixExperts():
            down = matrix(op.down)
            experts = {
                "scores": activations.places[op.scores],
                "down": down["weight"],
                "down_dtype": down["dtype"],
                "width": op.down.inputs,
                "chosen": op.chosen,
                "renormalise": op.renormalise,
            }
            return record(
                lib.HL_OP_MIX_EXPERTS, op.input, op.output, experts=experts, **matrix(op.gate_up)
            )
        case ops.RopeAngles():
            table = weights.offset(op.frequencies)
            return record(
                lib.HL_OP_ROPE_ANGLES, op.output, op.output, weight=table, scalar=op.scale
            )
        case ops.RopeKvWrite():
            return record(
                lib.HL_OP_ROPE_KV_WRITE,
                op.angles,
                op.qkv,
                weight=weights.offset(op.query_norm),
                second=weights.offset(op.key_norm),
                layer=op.layer,
                scalar=op.epsilon,
            )
        case ops.Attention():
            return record(
                lib.HL_OP_ATTENTION,
                op.qkv,
                op.output,
                layer=op.layer,
                window=op.window,
                scalar=op.scale,
            )
        case ops.GatherLogitRows():
            return record(lib.HL_OP_GATHER_LOGIT_ROWS, op.input, op.output)
        case ops.Sample():
            return record(lib.HL_OP_SAMPLE, op.logits, op.logits)
        case _:
            assert_never(op)
