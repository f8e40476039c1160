"""Decides how long, how many and how much, from the options, the model and the memory at hand."""

import logging
from dataclasses import dataclass, replace

from .._native import lib
from ..errors import HostlessError
from ..ringbuf.records import BLOCK_TOKENS
from ..ringbuf.slot_shape import SlotShape
from .options import DEFAULT_BATCHED_TOKENS, DEFAULT_SEQUENCES, EngineOptions
from .roles import without_pulls

log = logging.getLogger(__name__)

GIB = 2**30
DEFAULT_KV_BYTES = 4 * GIB
# For the processes themselves and a step's activations.
WORKING_BYTES = 256 * 2**20
MOST_KV_TOKENS = 2**31
LEAST_LOGIT_ROWS = 16  # so that an engine with few seats has rows for drafts


@dataclass(frozen=True, kw_only=True)
class Capacity:
    max_length: int
    seats: int
    token_budget: int
    blocks: int
    most_reserved_blocks: int = 0  # for pulls

    @property
    def kv_tokens(self) -> int:
        return self.blocks * BLOCK_TOKENS

    @property
    def sure_tokens(self) -> int:
        """What one request can count on, even if a frozen mover keeps its reserved blocks."""
        return (self.blocks - self.most_reserved_blocks) * BLOCK_TOKENS

    @property
    def logit_rows(self) -> int:
        return max(self.seats, min(LEAST_LOGIT_ROWS, self.token_budget))

    def slot(self, vocab_size: int) -> SlotShape:
        return SlotShape.for_engine(
            seats=self.seats,
            logit_rows=self.logit_rows,
            max_length=self.max_length,
            vocab_size=vocab_size,
        )


def without_blocks(options: EngineOptions, max_positions: int, default_tokens: int) -> Capacity:
    """All that does not depend on the memory."""
    max_length = options.max_model_len or max_positions
    if max_length > max_positions:
        raise HostlessError(
            f"--max-model-len {max_length} is more than the model's {max_positions} positions; "
            "lower it, or add RoPE scaling to the model's config.json."
        )
    seats, token_budget = _batch_limits(options, default_tokens)
    return Capacity(max_length=max_length, seats=seats, token_budget=token_budget, blocks=0)


def decide_capacity(
    options: EngineOptions, *, max_positions: int, weight_bytes: int, block_bytes: int, memory: int
) -> Capacity:
    """For the CPU device, which shares its memory with the rest of the machine."""
    capacity = without_blocks(options, max_positions, DEFAULT_BATCHED_TOKENS)
    spare = memory - weight_bytes - WORKING_BYTES
    if spare < 2 * block_bytes:
        raise HostlessError(
            f"The model needs {in_units(weight_bytes + WORKING_BYTES + 2 * block_bytes)} of memory "
            f"and only {in_units(memory)} is available; free some or serve a smaller model."
        )
    if options.kv_cache_tokens:
        blocks = blocks_for(options.kv_cache_tokens)
        if blocks * block_bytes > spare:
            raise HostlessError(
                f"--kv-cache-tokens {options.kv_cache_tokens} needs "
                f"{in_units(blocks * block_bytes)} of memory and only {in_units(spare)} is left "
                f"beside the model; lower it to {spare // block_bytes * BLOCK_TOKENS} or less."
            )
    else:
        context = blocks_for(capacity.max_length)
        wanted = min(max(DEFAULT_KV_BYTES // block_bytes, context), capacity.seats * context)
        blocks = min(wanted, spare // 2 // block_bytes, MOST_KV_TOKENS // BLOCK_TOKENS)
    capacity = with_blocks(capacity, blocks)
    if options.shares_blocks:
        capacity = with_pulls(options, capacity, spare // block_bytes)
    return capacity


def with_blocks(capacity: Capacity, blocks: int) -> Capacity:
    capacity = replace(capacity, blocks=blocks)
    if capacity.kv_tokens < capacity.max_length:
        log.warning(
            "The KV cache holds %d tokens, so longer requests are refused although the context "
            "is %d; --kv-cache-tokens raises it",
            capacity.kv_tokens,
            capacity.max_length,
        )
    return capacity


def with_pulls(options: EngineOptions, capacity: Capacity, most_blocks: int) -> Capacity:
    """Sets the cap on reserved blocks from those that the longest request does not need.

    Where they are too few, the pool grows, as far as `most_blocks`. So the same requests fit.
    """
    longest = min(blocks_for(capacity.max_length), capacity.blocks)
    least = min(max(capacity.blocks // 8, 1), lib.HL_PULL_BLOCKS)
    grown = min(longest + least, most_blocks, MOST_KV_TOKENS // BLOCK_TOKENS)
    blocks = max(capacity.blocks, grown)
    if blocks == longest:
        without_pulls(
            options,
            "there is no memory for a block beside the longest request's; "
            f"lower --max-model-len to {(longest - least) * BLOCK_TOKENS}",
        )
    # A frozen mover keeps this many, so it is no more than is of use.
    ample = max(longest, blocks // 4)
    return replace(capacity, blocks=blocks, most_reserved_blocks=min(blocks - longest, ample))


def _batch_limits(options: EngineOptions, default_tokens: int) -> tuple[int, int]:
    """Whichever of the two was not given makes way for the other."""
    seats, tokens = options.max_num_seqs, options.max_num_batched_tokens
    seats = seats or min(DEFAULT_SEQUENCES, tokens or DEFAULT_SEQUENCES)
    tokens = tokens or max(default_tokens, 2 * seats)
    if tokens < seats:
        raise HostlessError(
            f"--max-num-batched-tokens {tokens} is less than --max-num-seqs {seats}; "
            "raise the first or lower the second."
        )
    return seats, tokens


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


def in_units(size: int) -> str:
    if size >= GIB:
        return f"{size / GIB:,.1f} GiB"
    return f"{size / 2**20:,.0f} MiB" if size >= 2**20 else f"{size / 2**10:,.0f} KiB"
