"""Decides how long, how many and how much, from the options, the model and the memory at hand."""

import logging
from dataclasses import dataclass

from ..errors import HostlessError
from ..ringbuf.records import BLOCK_TOKENS
from .options import DEFAULT_BATCHED_TOKENS, DEFAULT_SEQUENCES, EngineOptions

log = logging.getLogger(__name__)

GIB = 2**30
DEFAULT_KV_BYTES = 4 * GIB
# For the processes themselves and a step's activations.
WORKING_BYTES = 256 * 2**20
MOST_KV_TOKENS = 2**31


@dataclass(frozen=True, kw_only=True)
class Capacity:
    max_length: int
    seats: int
    token_budget: int
    blocks: int

    @property
    def kv_tokens(self) -> int:
        return self.blocks * BLOCK_TOKENS

    @property
    def logit_rows(self) -> int:
        return self.seats


def decide_capacity(
    options: EngineOptions, *, max_positions: int, weight_bytes: int, block_bytes: int, memory: int
) -> Capacity:
    max_length = options.max_model_len or max_positions
    if max_length > max_positions:
        raise HostlessError(
            f"--max-model-len {max_length} is more than the model's {max_positions} positions; "
            "lower it, or add RoPE scaling to the model's config.json."
        )
    seats, token_budget = _batch_limits(options)

    spare = memory - weight_bytes - WORKING_BYTES
    if spare < 2 * block_bytes:
        raise HostlessError(
            f"The model needs {_size(weight_bytes + WORKING_BYTES + 2 * block_bytes)} of memory "
            f"and only {_size(memory)} is available; free some or serve a smaller model."
        )
    if options.kv_cache_tokens:
        blocks = _blocks_for(options.kv_cache_tokens)
        if blocks * block_bytes > spare:
            raise HostlessError(
                f"--kv-cache-tokens {options.kv_cache_tokens} needs {_size(blocks * block_bytes)} "
                f"of memory and only {_size(spare)} is left beside the model; "
                f"lower it to {spare // block_bytes * BLOCK_TOKENS} or less."
            )
    else:
        context = _blocks_for(max_length)
        wanted = min(max(DEFAULT_KV_BYTES // block_bytes, context), seats * context)
        blocks = min(wanted, spare // 2 // block_bytes, MOST_KV_TOKENS // BLOCK_TOKENS)

    capacity = Capacity(
        max_length=max_length, seats=seats, token_budget=token_budget, blocks=blocks
    )
    if capacity.kv_tokens < max_length:
        log.warning(
            "The KV cache holds %d tokens, so longer requests are refused although the context "
            "is %d; --kv-cache-tokens raises it",
            capacity.kv_tokens,
            max_length,
        )
    return capacity


def _batch_limits(options: EngineOptions) -> tuple[int, int]:
    """Whichever of the two was not given makes way for the other."""
    seats, tokens = options.max_num_seqs, options.max_num_batched_tokens
    seats = seats or min(DEFAULT_SEQUENCES, tokens or DEFAULT_SEQUENCES)
    tokens = tokens or max(DEFAULT_BATCHED_TOKENS, 2 * seats)
    if tokens < seats:
        raise HostlessError(
            f"--max-num-batched-tokens {tokens} is less than --max-num-seqs {seats}; "
            "raise the first or lower the second."
        )
    return seats, tokens


def _blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


def _size(size: int) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / 2**20:,.0f} MiB"
