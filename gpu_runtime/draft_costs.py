"""The model of a decoding step's time by which the scheduler weighs drafts."""

from typing import NamedTuple

from .._native import lib
from ..kernels.operations import StepProgram
from .token_work import token_matrices


class DraftCosts(NamedTuple):
    """`HlSchedulerConfig` says what they mean."""

    step_overhead: int
    decode_parity: int


def draft_costs(program: StepProgram, attention_parity: int, read_time: float) -> DraftCosts:
    """Reading a 16-bit number takes as long as `read_time` multiply-adds.

    A step reads its weights once, whatever is in it, but for the experts that one token alone uses.
    """
    multiply_adds = shared_reads = own_reads = 0.0
    for matrix, used in token_matrices(program):
        weights = used * matrix.expert_rows * matrix.inputs
        reads = weights * read_time / (2 if matrix.quantised else 1)
        overlap = used / matrix.experts  # the chance that another token reads them too
        multiply_adds += weights
        shared_reads += reads * overlap
        own_reads += reads * (1 - overlap)
    if not multiply_adds:
        return DraftCosts(step_overhead=0, decode_parity=1)
    token_time = multiply_adds + own_reads
    # The query heads of a group share what they read.
    position_time = max(read_time * program.heads.kv / program.heads.query, 1)
    return DraftCosts(
        step_overhead=round(lib.HL_TOKEN_TIME * shared_reads / token_time),
        decode_parity=max(round(attention_parity * token_time / multiply_adds / position_time), 1),
    )
