"""The first and the last launch: from rows to pairs, and from pairs back to rows."""

import triton
import triton.language as tl

TAKEN = tl.constexpr(-(2**31))  # below the key of any float
ROUND = tl.constexpr(8)


@triton.jit
def route(
    row_count,
    scores,
    list_lengths,
    lists,
    shares,
    experts,
    chosen,
    renormalise,
    score_stride,
    list_stride,
    ROWS: tl.constexpr,
    EXPERTS: tl.constexpr,
):
    """A block routes a few rows, and takes their places in each list with one atomic addition."""
    rows = tl.load(row_count)
    if tl.program_id(0) * ROWS >= rows:
        return
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert = tl.arange(0, EXPERTS)
    present = (row < rows) & (expert < experts)[None, :]
    score = tl.load(scores + row.to(tl.int64) * score_stride + expert, present, -float("inf"))
    rank = _ranks(score, present, chosen)
    picked = present & (rank < chosen)

    # A NaN must reach the total even if it was not picked.
    counted = picked | (present & (renormalise == 0)) | (score != score)
    mass = tl.exp(score - tl.max(score, 1, keep_dims=True))
    pair = row * chosen + rank
    tl.store(shares + pair, mass / tl.sum(tl.where(counted, mass, 0.0), 1, keep_dims=True), picked)

    ones = picked.to(tl.int32)
    added = tl.sum(ones, 0)
    first = tl.atomic_add(list_lengths + expert, added, added > 0, sem="relaxed")
    places = lists + expert.to(tl.int64) * list_stride + first
    tl.store(places[None, :] + (tl.cumsum(ones, 0) - 1), pair, picked)


@triton.jit
def _ranks(score, present, chosen):
    """0 for a row's highest score, and so on; `chosen` for all that are not among the highest.

    As integers, floats have a total order, NaNs too, and a warp finds their largest in one step.
    """
    bits = score.to(tl.int32, bitcast=True)
    key = tl.where(present, tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits), TAKEN)
    expert = tl.arange(0, score.shape[1])[None, :]
    rank = tl.full(score.shape, chosen, tl.int32)
    for place in range(chosen):
        highest = key == tl.max(key, 1, keep_dims=True)
        wins = expert == tl.min(tl.where(highest, expert, score.shape[1]), 1, keep_dims=True)
        rank = tl.where(wins, place, rank)
        key = tl.where(wins, TAKEN, key)
    return rank


@triton.jit
def combine(
    row_count,
    results,
    shares,
    list_lengths,
    output,
    list_count,
    chosen,
    stride,
    TILE: tl.constexpr,
    SPLITS: tl.constexpr,
):
    """Adds a row's pairs to it, best expert first. The first block empties the lists."""
    row = tl.program_id(0).to(tl.int64)
    if row >= tl.load(row_count):
        return
    if row + tl.program_id(1) == 0:
        for first in range(0, list_count, TILE):
            expert = first + tl.arange(0, TILE)
            tl.store(list_lengths + expert, 0, expert < list_count)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = column < stride
    target = output + row * stride + column
    before = tl.load(target, inside)
    sums = tl.zeros((TILE,), tl.float32)
    # Whole rounds, so that the loads of a round are all on their way together.
    for start in range(0, chosen * SPLITS, ROUND):
        for offset in tl.static_range(ROUND):
            wanted = start + offset < chosen * SPLITS
            share = tl.load(shares + row * chosen + (start + offset) // SPLITS, wanted, 0.0)
            source = results + (row * chosen * SPLITS + start + offset) * stride
            sums += share * tl.load(source + column, inside & wanted, 0.0).to(tl.float32)
    tl.store(target, before + sums, inside)
