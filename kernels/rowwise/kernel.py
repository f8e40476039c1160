"""One block for each row, or for each tile of a row. Rows past the step's count are left alone."""

import math

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..matmul.weights import load_row

TURN = tl.constexpr(math.tau)


@triton.jit
def embed(count, token_id, table, output, stride, scale, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    if row >= tl.load(count):
        return
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    values = load_row(table, tl.load(token_id + row), columns, stride)
    tl.store(output + row * stride + columns, values * scale, columns < stride)


@triton.jit
def gather_rows(count, source_row, source, output, stride, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    if row >= tl.load(count):
        return
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    values = tl.load(
        source + tl.load(source_row + row).to(tl.int64) * stride + columns, columns < stride
    )
    tl.store(output + row * stride + columns, values, columns < stride)


@triton.jit
def rms_norm(
    count, source, weight, output, stride, epsilon, WIDTH: tl.constexpr, TILE: tl.constexpr
):
    """The first tile, which is the whole row of most models, is read only once."""
    row = tl.program_id(0).to(tl.int64)
    if row >= tl.load(count):
        return
    source += row * stride
    output += row * stride
    columns = tl.arange(0, TILE)
    # Weights come from far slower memory than the row does, so they are asked for first.
    first_weights = tl.load(weight + columns, columns < WIDTH)
    first = tl.load(source + columns, columns < WIDTH, 0.0)
    squares = first * first
    for start in range(TILE, WIDTH, TILE):
        values = tl.load(source + start + columns, start + columns < WIDTH, 0.0)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / WIDTH + epsilon)

    tl.store(output + columns, first * scale * first_weights, columns < WIDTH)
    for start in range(TILE, WIDTH, TILE):
        at = start + columns
        scaled = tl.load(source + at, at < WIDTH) * scale
        tl.store(output + at, scaled * tl.load(weight + at, at < WIDTH), at < WIDTH)


@triton.jit
def rope_angles(count, position, frequencies, output, stride, pairs, scale, TILE: tl.constexpr):
    row = tl.program_id(0)
    if row >= tl.load(count):
        return
    pair = tl.program_id(1) * TILE + tl.arange(0, TILE)
    # The product is rounded to float32, as it was when the model was trained.
    angle = tl.load(position + row).to(tl.float32) * tl.load(frequencies + pair, pair < pairs, 0.0)
    # The hardware's sine is good only within half a turn of zero, and the library's needs local
    # memory for large angles. So whole turns are taken off here, in float64.
    turns = angle.to(tl.float64) * (1 / TURN)
    rest = (turns - tl.floor(turns + 0.5)).to(tl.float32) * TURN
    cosines = output + row * stride + pair
    tl.store(cosines, libdevice.fast_cosf(rest) * scale, pair < pairs)
    tl.store(cosines + pairs, libdevice.fast_sinf(rest) * scale, pair < pairs)
