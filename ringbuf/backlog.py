"""The requests that wait for a connection's credits, in the order in which they are sent."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain

from .flight import Flight


class Backlog:
    """First come, first served, but those that lack a mask slot stand aside for the others."""

    def __init__(self, on_resize: Callable[[], None]) -> None:
        self._on_resize = on_resize
        self._line: OrderedDict[Flight, None] = OrderedDict()
        self._aside: OrderedDict[Flight, None] = OrderedDict()  # ahead of any masked one in line

    def __len__(self) -> int:
        return len(self._line) + len(self._aside)

    def __iter__(self) -> Iterator[Flight]:
        return chain(self._aside, self._line)

    def append(self, flight: Flight) -> None:
        self._line[flight] = None
        self._on_resize()

    def put_first(self, flight: Flight) -> None:
        queue = self._aside if flight.request.masked else self._line
        queue[flight] = None
        queue.move_to_end(flight, last=False)
        self._on_resize()

    def discard(self, flight: Flight) -> None:
        self._line.pop(flight, None)
        self._aside.pop(flight, None)
        self._on_resize()

    def first(self, *, has_mask_slot: bool) -> Flight | None:
        if has_mask_slot and self._aside:
            return next(iter(self._aside))
        while self._line:
            flight = next(iter(self._line))
            if has_mask_slot or not flight.request.masked:
                return flight
            self._aside[flight] = self._line.pop(flight)
        return None
