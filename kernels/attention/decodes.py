"""Attention for decodes, with long contexts split among blocks.

Each token of a draft counts as a decode of its own, so that its context is split too.
"""

import triton
import triton.language as tl

from .softmax import BLOCK_TOKENS, NO_PEAK, attend, pick, window_start

ROWS = tl.constexpr(16)  # the least that a tensor core takes
MERGED_AT_ONCE = tl.constexpr(8192)  # floats


@triton.jit
def attend_decodes(
    qkv,
    output,
    keys,
    decodes,
    token_seat,
    position,
    blocks,
    partials,
    log_masses,
    arrivals,
    qkv_stride,
    output_stride,
    blocks_stride,
    block_elements,
    query_heads,
    group,
    most_decodes,
    shares,
    window,
    scale,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    VALUES_AT: tl.constexpr,
    HEADS: tl.constexpr,
    KEYS: tl.constexpr,
    DECODES: tl.constexpr,
    UNSPLIT_TILES: tl.constexpr,
    TILES_PER_SPLIT: tl.constexpr,
):
    """Axis 0 is up to HEADS query heads of one KV head. Axis 1 strides over all decodes' splits.

    The decodes divide `shares` among them by the length of their contexts. One that gets several
    is split, so the scratch needs `shares` rows, however many decodes there are.
    """
    parts = tl.cdiv(group, HEADS)
    kv_head = tl.program_id(0) // parts
    first_head = kv_head * group + tl.program_id(0) % parts * HEADS
    heads = tl.minimum((kv_head + 1) * group - first_head, HEADS)

    # Reading past the count saves waiting for it.
    decode = tl.arange(0, DECODES)
    positions = tl.load(position + decode, decode < most_decodes, 0)
    seats = tl.load(token_seat + decode, decode < most_decodes, 0)
    decoding = decode < tl.load(decodes)
    tiles = tl.where(decoding, tl.cdiv(positions + 1 - window_start(positions, window), KEYS), 0)
    earned = tl.minimum(tiles * shares // tl.maximum(tl.sum(tiles), 1), tiles // TILES_PER_SPLIT)
    split_counts = tl.where(tiles > UNSPLIT_TILES, tl.maximum(earned, 1), decoding.to(tl.int32))
    first_tasks = tl.cumsum(split_counts, 0) - split_counts

    # Most blocks take one turn, so hoisting would only tie up registers.
    tasks = tl.sum(split_counts)
    for task in tl.range(tl.program_id(1), tasks, tl.num_programs(1), disable_licm=True):
        chosen = (first_tasks <= task) & (task < first_tasks + split_counts)
        table = blocks + pick(seats, chosen).to(tl.int64) * blocks_stride
        token = pick(decode, chosen)
        last = pick(positions, chosen)
        splits = pick(split_counts, chosen)
        split = task - pick(first_tasks, chosen)
        origin = window_start(last, window)
        tile_count = tl.cdiv(last + 1 - origin, KEYS)
        start = origin + tile_count * split // splits * KEYS
        end = tl.minimum(origin + tile_count * (split + 1) // splits * KEYS, last + 1)

        row = tl.arange(0, ROWS)
        column = tl.arange(0, COLUMNS)
        in_token = (first_head + row)[:, None] * WIDTH + column[None, :]
        used = (row < heads)[:, None] & (column < WIDTH)[None, :]
        queries = tl.load(qkv + token.to(tl.int64) * qkv_stride + in_token, used, 0.0)
        result, log_mass = attend(
            queries,
            tl.full([ROWS], last, tl.int32),
            keys + kv_head * BLOCK_TOKENS * KV_STRIDE,
            table,
            block_elements,
            start,
            end,
            last,
            last,
            window,
            scale,
            WIDTH,
            KV_STRIDE,
            VALUES_AT,
            KEYS,
        )

        attended = output + token.to(tl.int64) * output_stride
        if splits == 1:
            tl.store(attended + in_token, result, used)
        else:
            first_share = tl.sum(tl.where((decode < token) & (split_counts > 1), split_counts, 0))
            first_row = first_share * query_heads + first_head
            own_rows = first_row + split * query_heads + row
            tl.store(partials + own_rows[:, None] * WIDTH + column[None, :], result, used)
            tl.store(log_masses + own_rows, log_mass, row < heads)
            # One thread counts, so the barrier puts every thread's stores before its release.
            tl.debug_barrier()
            if tl.atomic_add(arrivals + first_row, 1, sem="acq_rel", scope="gpu") == splits - 1:
                tl.store(arrivals + first_row, 0)
                _merge(
                    attended + first_head * WIDTH,
                    partials + first_row * WIDTH,
                    log_masses + first_row,
                    splits,
                    heads,
                    query_heads,
                    WIDTH,
                    COLUMNS,
                    HEADS,
                )


@triton.jit
def _merge(
    attended,
    partials,
    log_masses,
    splits,
    heads,
    query_heads,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEADS: tl.constexpr,
):
    """Adds the splits up in their own order, so it does not matter which one arrived last."""
    SPLITS: tl.constexpr = min(MERGED_AT_ONCE // (HEADS * COLUMNS), 16)
    head = tl.arange(0, HEADS)[:, None, None]
    column = tl.arange(0, COLUMNS)[None, None, :]
    peak = tl.full([HEADS, 1, 1], NO_PEAK, tl.float32)
    mass = tl.zeros([HEADS, 1, 1], tl.float32)
    total = tl.zeros([HEADS, 1, COLUMNS], tl.float32)
    for first in range(0, splits, SPLITS):
        split = first + tl.arange(0, SPLITS)[None, :, None]
        row = split * query_heads + head
        stored = (split < splits) & (head < heads)
        # From L2, since other multiprocessors wrote them.
        log_mass = tl.load(log_masses + row, stored, float("-inf"), cache_modifier=".cg")
        partial = tl.load(
            partials + row * WIDTH + column, stored & (column < WIDTH), 0.0, cache_modifier=".cg"
        )
        new_peak = tl.maximum(peak, tl.max(log_mass, 1, keep_dims=True))
        weights = tl.exp2(log_mass - new_peak)
        kept = tl.exp2(peak - new_peak)
        mass = mass * kept + tl.sum(weights, 1, keep_dims=True)
        total = total * kept + tl.sum(partial * weights, 1, keep_dims=True)
        peak = new_peak
    tl.store(attended + head * WIDTH + column, total / mass, (head < heads) & (column < WIDTH))
