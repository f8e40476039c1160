"""What decodes and prompts share: one tile of queries against a run of one head's KV."""

import triton
import triton.language as tl

from ...ringbuf import records

BLOCK_TOKENS = tl.constexpr(records.BLOCK_TOKENS)
# Finite, so that a row that has seen nothing yet does not subtract infinity from infinity.
NO_PEAK = tl.constexpr(-1e30)


@triton.jit
def window_start(position, window):
    """Where the first block that a query sees begins."""
    return tl.maximum(position + 1 - window, 0) // BLOCK_TOKENS * BLOCK_TOKENS


@triton.jit
def attend(
    queries,
    positions,
    keys,
    blocks,
    block_elements,
    start,
    end,
    first_position,
    last_position,
    window,
    scale,
    WIDTH: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    VALUES_AT: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Returns each row's attention over [start, end), and the log2 of its sum of weights.

    `positions` has one for each row, between `first_position` and `last_position`. `keys` are the
    head's in block 0, `blocks` is the seat's table, and `scale` includes log2(e).
    """
    token = tl.arange(0, KEYS)
    column = tl.arange(0, queries.shape[1])
    in_block_0 = keys + (token % BLOCK_TOKENS)[:, None] * KV_STRIDE + column[None, :]
    peak = tl.full([queries.shape[0]], NO_PEAK, tl.float32)
    mass = tl.zeros([queries.shape[0]], tl.float32)
    total = tl.zeros(queries.shape, tl.float32)

    # The table is read a turn ahead. Read in the same turn, it would take half the pipeline.
    entry = blocks + start // BLOCK_TOKENS
    block = tl.load(entry + token // BLOCK_TOKENS, token < end - start, 0)
    for first in range(start, end, KEYS):
        # Unsigned, the 64-bit product is one instruction.
        place = in_block_0 + (_widen(block) * _widen(block_elements))[:, None]
        entry += KEYS // BLOCK_TOKENS
        block = tl.load(entry + token // BLOCK_TOKENS, token < end - first - KEYS, 0)
        written = (token < end - first)[:, None] & (column < WIDTH)[None, :]
        key = tl.load(place, written, 0.0)
        value = tl.load(place + VALUES_AT, written, 0.0)

        scores = tl.dot(queries, tl.trans(key))
        if (first + KEYS - 1 > first_position) | (last_position - first >= window):
            age = (positions - first)[:, None] - token[None, :]
            # Unsigned, a later token is older than any window.
            scores = tl.where(age.to(tl.uint32) < window.to(tl.uint32), scores, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        kept = tl.exp2(peak - new_peak)
        mass = mass * kept + tl.sum(weights, 1)
        total = tl.dot(weights.to(value.dtype), value, total * kept[:, None])
        peak = new_peak
    return total * (1.0 / mass)[:, None], peak + tl.log2(mass)


@triton.jit
def _widen(count):
    return count.to(tl.uint32).to(tl.int64)


@triton.jit
def pick(vector, chosen):
    """The one element at which `chosen` is true."""
    return tl.sum(tl.where(chosen, vector, 0))
