"""Turns the operations of a step program into launches of Triton kernels."""

from typing import assert_never

from . import operations as ops
from .attention.launches import attention, rope_kv_write
from .experts.launches import mix_experts
from .launches import Launch
from .matmul.launches import matmul
from .rowwise.launches import embed, gather_logit_rows, rms_norm, rope_angles
from .sampling.launches import sample
from .step import Step


def lower(operation: ops.Operation, step: Step) -> list[Launch]:
    match operation:
        case ops.Embed():
            return embed(operation, step)
        case ops.RmsNorm():
            return rms_norm(operation, step)
        case ops.Matmul():
            return matmul(operation, step)
        case ops.MixExperts():
            return mix_experts(operation, step)
        case ops.RopeAngles():
            return rope_angles(operation, step)
        case ops.RopeKvWrite():
            return rope_kv_write(operation, step)
        case ops.Attention():
            return attention(operation, step)
        case ops.GatherLogitRows():
            return gather_logit_rows(operation, step)
        case ops.Sample():
            return sample(operation, step)
        case _:
            assert_never(operation)
