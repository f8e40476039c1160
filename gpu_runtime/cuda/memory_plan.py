"""Shares out the GPU's memory. The KV cache gets what everything else leaves."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from ...errors import HostlessError
from ...ringbuf.records import BLOCK_TOKENS
from ..capacity import GIB, MOST_KV_TOKENS, blocks_for, in_units
from ..options import EngineOptions

# For graphs, code, threads' stacks and the allocator's rounding; on a small card, this share.
RESERVE_BYTES, RESERVE_SHARE = GIB // 2, 1 / 16
# Tokens in a step, by default. These and the size of card that parts them are vLLM's.
BATCHED_TOKENS, LARGE_CARD_BATCHED_TOKENS, LARGE_CARD = 2048, 8192, 70 * GIB
LEAST_BLOCKS = 2


@dataclass(frozen=True)
class Card:
    name: str
    free: int  # beside this process's own context
    total: int

    @property
    def batched_tokens(self) -> int:
        return LARGE_CARD_BATCHED_TOKENS if self.total >= LARGE_CARD else BATCHED_TOKENS

    @property
    def reserve(self) -> int:
        return min(RESERVE_BYTES, int(self.total * RESERVE_SHARE))


@dataclass(frozen=True, kw_only=True)
class Needs:
    """In bytes."""

    weights: int
    activations: int  # with scratch
    rings: int
    block: int
    scheduler: Callable[[int], int]  # for so many blocks

    def total(self, card: Card, blocks: int) -> int:
        fixed = self.weights + self.activations + self.rings + card.reserve
        return fixed + self.scheduler(blocks) + blocks * self.block

    def describe(self, card: Card, blocks: int) -> str:
        parts = {
            "weights": self.weights,
            "KV cache": blocks * self.block,
            "activations": self.activations,
            "scheduler and rings": self.scheduler(blocks) + self.rings,
            "reserve": card.reserve,
        }
        return ", ".join(f"{name} {in_units(size)}" for name, size in parts.items())


def plan_blocks(options: EngineOptions, card: Card, needs: Needs) -> int:
    least = needs.total(card, LEAST_BLOCKS)
    if least > card.total:
        raise _too_large(card, needs, least)
    if least > card.free:
        raise HostlessError(
            f"The model needs {in_units(least)} of GPU memory, and {_held(card)}; stop what "
            "`nvidia-smi` lists, choose another GPU with CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    if options.kv_cache_tokens:
        return _as_told(options.kv_cache_tokens, card, needs)

    share = options.gpu_memory_utilization
    budget = int(share * card.total)
    if budget > card.free:
        free_share = card.free * 1000 // card.total / 1000
        raise HostlessError(
            f"--gpu-memory-utilization {share:g} asks for {in_units(budget)}, and {_held(card)}; "
            f"lower it to {free_share:g}, or stop what `nvidia-smi` lists."
        )
    if budget < least:
        raise HostlessError(
            f"The model needs {in_units(least)} of GPU memory before any KV cache, and "
            f"--gpu-memory-utilization {share:g} gives it {in_units(budget)}; "
            f"raise that to {-(-least * 1000 // card.total) / 1000:g} or more."
        )
    return _most_blocks(budget, card, needs)


def most_blocks(options: EngineOptions, card: Card, needs: Needs) -> int:
    """That the options allow, with those that pulls need."""
    share = int(options.gpu_memory_utilization * card.total)
    return _most_blocks(card.free if options.kv_cache_tokens else share, card, needs)


def _as_told(tokens: int, card: Card, needs: Needs) -> int:
    blocks, most = blocks_for(tokens), _most_blocks(card.free, card, needs)
    if blocks > most:
        raise HostlessError(
            f"--kv-cache-tokens {tokens} needs {in_units(blocks * needs.block)} of GPU memory and "
            f"only {in_units(most * needs.block)} is left beside the model; "
            f"lower it to {most * BLOCK_TOKENS} or less."
        )
    return blocks


def _most_blocks(budget: int, card: Card, needs: Needs) -> int:
    counts = range(1, MOST_KV_TOKENS // BLOCK_TOKENS + 1)
    return bisect_right(counts, budget, key=lambda blocks: needs.total(card, blocks))


def _too_large(card: Card, needs: Needs, least: int) -> HostlessError:
    remedy = "serve a smaller model, or use --device cpu"
    if needs.weights + card.reserve < card.total:
        remedy = f"lower --max-num-batched-tokens, --max-num-seqs or --max-model-len, {remedy}"
    return HostlessError(
        f"The model needs {in_units(least)} of GPU memory ({in_units(needs.weights)} for its "
        f"weights) and {card.name} has {in_units(card.total)}; {remedy}."
    )


def _held(card: Card) -> str:
    return f"only {in_units(card.free)} of the {in_units(card.total)} on {card.name} is free"
