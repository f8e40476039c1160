"""The prefixes that requests in flight will leave on their engines."""

from bisect import bisect_left
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...kvfabric.block_names import NAME_BYTES
from .route import Route

STRIDE_BLOCKS = 8
MOST_MAKERS = 4

_NAME = np.dtype((np.void, NAME_BYTES))


class Making(NamedTuple):
    route: Route
    starts_in: float  # seconds from when it was routed
    marks: list[bytes]


class Expected:
    """Only every few names are listed. Names are chained, so the rest are found by bisection."""

    def __init__(self) -> None:
        self._first: dict[bytes, Making] = {}  # by mark, the request that will compute it first
        self._others: dict[bytes, dict[int, Making]] = {}  # and the first on each other engine
        self._makings: dict[Route, Making] = {}

    def add(self, route: Route, first_block: int, starts_in: float) -> None:
        """Its worker computes the blocks from `first_block` on."""
        marks = np.frombuffer(route.names, _NAME)[_next_mark(first_block) :: STRIDE_BLOCKS].tolist()
        making = self._makings[route] = Making(route, starts_in, marks)
        worker = route.worker
        for mark in marks:
            first = self._first.setdefault(mark, making)
            if first is not making and first.route.worker != worker:
                self._others.setdefault(mark, {}).setdefault(worker, making)

    def remove(self, route: Route) -> None:
        making = self._makings.pop(route, None)
        for mark in making.marks if making else ():
            others = self._others.get(mark, {})
            if others.get(route.worker) is making:
                del others[route.worker]
            elif self._first.get(mark) is making:
                del self._first[mark]
                if others:
                    self._first[mark] = others.pop(next(iter(others)))
            if not others:
                self._others.pop(mark, None)

    def makers(self, names: bytes, held: int) -> list[tuple[Making, int]]:
        """The requests that will leave the most of `names`, first routed first, and how many
        blocks each. The first `held` names are on some engine already.
        """
        blocks = len(names) // NAME_BYTES
        places = range(_next_mark(held), blocks, STRIDE_BLOCKS)
        listed = bisect_left(places, True, key=lambda i: _name(names, i) not in self._first)
        if listed == 0:
            return []
        place = places[listed - 1]
        mark = _name(names, place)
        others = islice(self._others.get(mark, {}).values(), MOST_MAKERS - 1)
        rest = range(place, min(place + STRIDE_BLOCKS, blocks))
        return [
            (making, place + _shared(names, making.route.names, rest))
            for making in (self._first[mark], *others)
        ]


def _next_mark(block: int) -> int:
    return block + -block % STRIDE_BLOCKS


def _name(names: bytes, block: int) -> bytes:
    return names[block * NAME_BYTES : (block + 1) * NAME_BYTES]


def _shared(ours: bytes, theirs: bytes, blocks: range) -> int:
    return bisect_left(blocks, True, key=lambda i: _name(ours, i) != _name(theirs, i))
