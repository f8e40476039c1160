"""results[pair] = input[pair // pairs_per_input] @ weight[its expert].T, a tile at a time.

The grid is (blocks, SPLITS). Each split has a row of results of its own, which `combine` adds.
"""

import triton
import triton.language as tl

from ..matmul.kernel import activate, place, store, weight_rows
from ..matmul.weights import product, row_starts


@triton.jit
def grouped_matmul(
    list_lengths,
    lists,
    input,
    weight,
    results,
    pairs_per_input,
    outputs,
    inputs,
    list_stride,
    input_stride,
    output_stride,
    LISTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLITS: tl.constexpr,
    RAGGED: tl.constexpr,
    GATED: tl.constexpr,
):
    """Each list is cut into tiles of rows, so an expert with no pairs has none, and is not read.

    Every block numbers those tiles for itself, which spares a launch between routing and this.
    """
    WIDTH: tl.constexpr = COLUMNS // 2 if GATED else COLUMNS
    ends = tl.cumsum(tl.cdiv(tl.load(list_lengths + tl.arange(0, LISTS)), ROWS))
    row_tiles, column_tiles = tl.max(ends), tl.cdiv(outputs, WIDTH)
    for tile in range(tl.program_id(0), row_tiles * column_tiles, tl.num_programs(0)):
        row_tile, column_tile = place(tile, row_tiles, column_tiles)
        earlier = ends <= row_tile
        expert = tl.sum(earlier.to(tl.int32))
        at = (row_tile - tl.max(tl.where(earlier, ends, 0))) * ROWS + tl.arange(0, ROWS)
        listed = at < tl.load(list_lengths + expert)
        pair = tl.load(lists + expert.to(tl.int64) * list_stride + at, listed, 0)
        first_row = expert * outputs * (2 if GATED else 1)
        weight_row = first_row + weight_rows(column_tile * WIDTH, outputs, COLUMNS, GATED)
        sums = product(
            input + (pair // pairs_per_input).to(tl.int64) * input_stride,
            row_starts(weight, weight_row, input_stride),
            listed[:, None],
            inputs,
            DEPTH,
            SPLITS,
            RAGGED,
        )
        result = activate(sums) if GATED else sums
        result_rows = results + (pair * SPLITS + tl.program_id(1)).to(tl.int64) * output_stride
        store(result, result_rows, listed[:, None], column_tile * WIDTH, output_stride, False)
