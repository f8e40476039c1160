"""How kernels read a matrix. Its pointer's type tells the format: 16 bits, or int8 with scales.

`stride` is always `row_stride(inputs)`, whatever the format.
"""

import triton
import triton.language as tl

from . import int8


@triton.jit
def row_starts(matrix, rows, stride):
    if matrix.dtype.element_ty == tl.int8:
        stride = int8.row_bytes(stride)
    return matrix + rows.to(tl.int64) * stride


@triton.jit
def load_row(matrix, row, columns, stride):
    """In float32. Columns from `stride` on hold anything."""
    start = row_starts(matrix, row, stride)
    if matrix.dtype.element_ty == tl.int8:
        values = int8.load_exactly(start, columns, stride)
    else:
        values = tl.load(start + columns, columns < stride).to(tl.float32)
    return values


@triton.jit
def product(
    input_rows,
    weight_rows,
    live,
    inputs,
    DEPTH: tl.constexpr,
    SPLITS: tl.constexpr,
    RAGGED: tl.constexpr,
):
    """[input row][weight row], over the share of the inputs that the grid's second axis names."""
    steps = tl.cdiv(inputs, DEPTH)
    first, end = 0, steps
    if SPLITS > 1:
        first = steps * tl.program_id(1) // SPLITS
        end = steps * (tl.program_id(1) + 1) // SPLITS
    if weight_rows.dtype.element_ty == tl.int8:
        sums = _int8_product(input_rows, weight_rows, live, inputs, first, end, DEPTH, RAGGED)
    else:
        sums = _plain_product(input_rows, weight_rows, live, inputs, first, end, DEPTH, RAGGED)
    return sums


@triton.jit
def _plain_product(
    input_rows, weight_rows, live, inputs, first, end, DEPTH: tl.constexpr, RAGGED: tl.constexpr
):
    depth = tl.arange(0, DEPTH)
    left = input_rows[:, None] + (first * DEPTH + depth)[None, :]
    right = weight_rows[None, :] + (first * DEPTH + depth)[:, None]
    sums = tl.zeros((input_rows.shape[0], weight_rows.shape[0]), tl.float32)
    for step in range(first, end):
        if RAGGED:
            inside = depth < inputs - step * DEPTH
            values = tl.load(left, live & inside[None, :], 0.0)
            weights = tl.load(right, inside[:, None], 0.0)
        else:
            values = tl.load(left, live, 0.0)
            weights = tl.load(right)
        sums = tl.dot(values, weights, sums)
        left += DEPTH
        right += DEPTH
    return sums


@triton.jit
def _int8_product(
    input_rows, weight_rows, live, inputs, first, end, DEPTH: tl.constexpr, RAGGED: tl.constexpr
):
    """The weights go on the left, since Hopper's wgmma takes only that operand from registers."""
    sums = tl.zeros((weight_rows.shape[0], input_rows.shape[0]), tl.float32)
    for step in range(first, end):
        column = (step * DEPTH + tl.arange(0, DEPTH))[None, :]
        wanted = live & (column < inputs) if RAGGED else live
        values = tl.load(input_rows[:, None] + column, wanted, 0.0)
        weights = int8.load_tile(weight_rows, step, inputs, values.dtype, DEPTH, RAGGED)
        sums = tl.dot(weights, tl.trans(values), sums)
    return tl.trans(sums)
