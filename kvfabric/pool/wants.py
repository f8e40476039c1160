"""The names that one engine holds and that the pool has yet to pull."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ..._native import lib

MOST_WANTED = 2**18
BATCH_NAMES: int = lib.HL_PULL_BLOCKS


@dataclass(eq=False)
class Batch:
    """Names that an engine stored together, so that heads come before their tails."""

    names: Sequence[bytes]
    done: int = 0
    missed: int | None = None  # the position at which a pull last ended short


class Wants:
    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()
        self._names: set[bytes] = set()
        self._queued = 0  # in batches, whether still wanted or not

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: bytes) -> bool:
        return name in self._names

    def add(self, names: Sequence[bytes]) -> None:
        """Beyond the bound the oldest go: the engine is the likeliest to have evicted those."""
        for first in range(0, len(names), BATCH_NAMES):
            batch = Batch(names[first : first + BATCH_NAMES])
            while self._queued + len(batch.names) > MOST_WANTED:
                oldest = self._pop()
                self._names.difference_update(oldest.names[oldest.done :])
            self._batches.append(batch)
            self._names.update(batch.names)
            self._queued += len(batch.names)

    def discard(self, name: bytes) -> None:
        self._names.discard(name)

    def first(self) -> Batch | None:
        while self._batches and self._batches[0].done == len(self._batches[0].names):
            self._pop()
        return self._batches[0] if self._batches else None

    def advance(self, batch: Batch, count: int) -> None:
        self._names.difference_update(batch.names[batch.done : batch.done + count])
        batch.done += count

    def _pop(self) -> Batch:
        self._queued -= len(self._batches[0].names)
        return self._batches.popleft()
