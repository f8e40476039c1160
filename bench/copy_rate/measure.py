"""Takes the samples, from the contenders in turn."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .contenders import CONTENDERS, Contender
from .pair import Pair

# Blocks in one request. The largest is that of a pull.
BATCHES = (16, 128, 1024)


@dataclass(frozen=True)
class Plan:
    block_bytes: Sequence[int]
    pool_bytes: int
    turns: int
    peers: Path | None  # a virtual environment


@dataclass(frozen=True)
class Case:
    contender: Contender
    block_bytes: int
    batch: int
    rates: list[float]  # in bytes a second

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


def measure(plan: Plan) -> list[Case]:
    return [case for size in plan.block_bytes for case in _measure_size(plan, size)]


def _measure_size(plan: Plan, block_bytes: int) -> list[Case]:
    blocks = plan.pool_bytes // block_bytes
    contenders = [each for each in CONTENDERS if plan.peers or not each.is_peer]
    with ExitStack() as stack:
        pairs = [Pair(each, block_bytes, blocks, plan.peers, stack) for each in contenders]
        cases = [Case(pair.contender, block_bytes, _best_batch(pair, blocks), []) for pair in pairs]
        for _ in range(plan.turns):
            for pair, case in zip(pairs, cases, strict=True):
                case.rates.append(pair.copy(case.batch))
    return cases


def _best_batch(pair: Pair, blocks: int) -> int:
    """A peer gets its fastest. The mover gets whole pulls, which is what a device posts."""
    batches = sorted({min(batch, blocks) for batch in BATCHES})
    pair.copy(batches[-1])  # which makes the connections and touches the pages
    if not pair.contender.is_peer:
        return batches[-1]
    return max(batches, key=lambda batch: max(pair.copy(batch), pair.copy(batch)))
