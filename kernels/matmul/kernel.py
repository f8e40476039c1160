"""output = input @ weight.T, a tile at a time. The grid is (blocks, SPLITS)."""

import triton
import triton.language as tl

from .weights import product, row_starts

# Tiles run down this many tiles of rows before they move on to the next columns, so that the
# blocks that run together share their inputs and their weights in L2.
GROUP = tl.constexpr(16)
STORED_AT_ONCE = tl.constexpr(128 * 64)


@triton.jit
def matmul(
    row_count,
    input,
    weight,
    bias,
    output,
    partial_sums,
    arrivals,
    outputs,
    inputs,
    input_stride,
    output_stride,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLITS: tl.constexpr,
    RAGGED: tl.constexpr,
    BIASED: tl.constexpr,
    GATED: tl.constexpr,
    ACCUMULATE: tl.constexpr,
    STREAMED: tl.constexpr,
):
    """Where it is STREAMED, the loads of a block's next tile start before this one is stored."""
    WIDTH: tl.constexpr = COLUMNS // 2 if GATED else COLUMNS
    rows = tl.load(row_count)
    row_tiles, column_tiles = tl.cdiv(rows, ROWS), tl.cdiv(outputs, WIDTH)
    tiles = row_tiles * column_tiles
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=STREAMED):
        row_tile, column_tile = place(tile, row_tiles, column_tiles)
        row = row_tile * ROWS + tl.arange(0, ROWS)
        live = (row < rows)[:, None]
        weight_row = weight_rows(column_tile * WIDTH, outputs, COLUMNS, GATED)
        sums = product(
            input + row.to(tl.int64) * input_stride,
            row_starts(weight, weight_row, input_stride),
            live,
            inputs,
            DEPTH,
            SPLITS,
            RAGGED,
        )
        last = True
        if SPLITS > 1:
            cells = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            parts = partial_sums + tile.to(tl.int64) * (SPLITS * ROWS * COLUMNS) + cells
            last = _hand_in(sums, parts, live, arrivals + tile, SPLITS)
        if last:
            if SPLITS > 1:
                sums = _add_parts(parts, live, SPLITS)
            if BIASED:
                sums += tl.load(bias + weight_row)[None, :]
            result = activate(sums) if GATED else sums
            output_rows = output + row.to(tl.int64) * output_stride
            store(result, output_rows, live, column_tile * WIDTH, output_stride, ACCUMULATE)


@triton.jit
def place(tile, row_tiles, column_tiles):
    first = tile // (GROUP * column_tiles) * GROUP
    height = tl.minimum(row_tiles - first, GROUP)
    within = tile - first * column_tiles
    return first + within % height, within // height


@triton.jit
def weight_rows(first, outputs, COLUMNS: tl.constexpr, GATED: tl.constexpr):
    """Gate and up rows alternate, so that one product serves both and one thread holds each pair.

    Columns past the last repeat it, and the loop needs no mask for them.
    """
    column = tl.arange(0, COLUMNS)
    if GATED:
        rows = tl.minimum(first + column // 2, outputs - 1) + column % 2 * outputs
    else:
        rows = tl.minimum(first + column, outputs - 1)
    return rows


@triton.jit
def _hand_in(sums, parts, live, arrivals, SPLITS: tl.constexpr):
    """Whether this block is its tile's last. That one leaves the counter at zero again."""
    tl.store(parts + tl.program_id(1) * sums.numel, sums, live)
    tl.debug_barrier()  # one thread counts, and its release must cover the stores of all
    last = tl.atomic_add(arrivals, 1, sem="acq_rel", scope="gpu") == SPLITS - 1
    tl.store(arrivals, 0, last)
    return last


@triton.jit
def _add_parts(parts, live, SPLITS: tl.constexpr):
    """In one order, whichever block came last. The loads pass L1 by."""
    sums = tl.load(parts, live, 0.0, cache_modifier=".cg")
    for split in tl.static_range(1, SPLITS):
        sums += tl.load(parts + split * parts.numel, live, 0.0, cache_modifier=".cg")
    return sums


@triton.jit
def activate(sums):
    gate, up = tl.split(tl.reshape(sums, (sums.shape[0], sums.shape[1] // 2, 2)))
    return gate * tl.sigmoid(gate) * up


@triton.jit
def store(result, output_rows, live, first, output_stride, ACCUMULATE: tl.constexpr):
    """A large tile goes in pieces, since no registers are left for a second copy of it."""
    WIDTH: tl.constexpr = result.shape[1]
    if result.numel > STORED_AT_ONCE:
        halves = tl.reshape(result, (result.shape[0], 2, WIDTH // 2))
        left, right = tl.split(tl.permute(halves, (0, 2, 1)))
        store(left, output_rows, live, first, output_stride, ACCUMULATE)
        store(right, output_rows, live, first + WIDTH // 2, output_stride, ACCUMULATE)
    else:
        column = first + tl.arange(0, WIDTH)
        target = output_rows[:, None] + column[None, :]
        # Padding is written too, which keeps every store a whole vector.
        wanted = live & (column < output_stride)[None, :]
        if ACCUMULATE:
            result += tl.load(target, wanted)
        tl.store(target, result, wanted)
