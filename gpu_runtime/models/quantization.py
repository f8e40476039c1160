"""`--quantization int8`: which weights it takes, and what becomes of them on either device.

A matrix's row is cut into groups of `GROUP` inputs, the last padded with zeros. A group's scale is
its largest magnitude over 127, rounded up to bfloat16, and 0 if that would be subnormal. A weight
is stored as weight / scale, rounded to the nearest even integer, so within -127 and 127.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._native import ffi, lib
from ...errors import HostlessError
from ...kernels.operations import Matrix, Operation, StepProgram
from .files import quoted
from .weight_reader import Chunk
from .weights import Dtype, to_float32

GROUP: int = lib.HL_INT8_GROUP
# What a fingerprint calls each choice. Any change to the format needs a new name.
FORMATS = {"none": "none", "int8": f"int8, groups of {GROUP}, bf16 scales"}


class Quantised(NamedTuple):
    values: NDArray[np.int8]  # (rows, groups * GROUP)
    scales: NDArray[np.uint16]  # (rows, groups), as bfloat16's bits


def with_int8_matrices(program: StepProgram) -> StepProgram:
    """Marks the matrices. Equal ones stay equal, so a tied head is still stored once."""
    return replace(program, operations=tuple(map(_marked, program.operations)))


def _marked(operation: Operation) -> Operation:
    matrices: dict[str, Any] = {
        name: replace(operand, quantised=True)
        for name, operand in vars(operation).items()
        if isinstance(operand, Matrix) and not operand.exact
    }
    return replace(operation, **matrices)


def groups_in(inputs: int) -> int:
    return -(-inputs // GROUP)


def quantise(matrix: Matrix, chunk: Chunk) -> Quantised:
    """Of one of the matrix's chunks. It releases the GIL."""
    bf16 = chunk.dtype is Dtype.BF16
    rows = to_float32(chunk.rows, chunk.dtype) if chunk.dtype is Dtype.F16 else chunk.rows
    if padding := -rows.shape[1] % GROUP:
        rows = np.pad(rows, ((0, 0), (0, padding)))
    groups = groups_in(rows.shape[1])
    values, scales = np.empty(rows.shape, np.int8), np.empty((len(rows), groups), np.uint16)
    done = lib.hl_quantise_int8(
        ffi.from_buffer(rows),
        lib.HL_BF16 if bf16 else lib.HL_F32,
        scales.size,
        ffi.from_buffer("int8_t[]", values),
        ffi.from_buffer("uint16_t[]", scales),
    )
    if done < scales.size:
        raise HostlessError(
            f"Row {chunk.first + done // groups} of {quoted(matrix.parts[chunk.part].name)} holds "
            "a NaN or an infinity, which int8 cannot; replace the checkpoint, or leave out "
            "--quantization."
        )
    return Quantised(values, scales)
