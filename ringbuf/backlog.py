"""The requests that wait for a connection's credits, in the order in which they are sent."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter

from .flight import Flight

# A prompt gives way to shorter ones until this many times its own tokens have come after it.
STRETCH = 16
# After this many requests in a row have passed a worse priority, the oldest gets theirs.
MOST_PASSES = 8
# The second time it gets this, or ever better priorities would keep it back for good.
_BEFORE_ALL = -(2**31) - 1

_rank = attrgetter("priority", "due", "number")


class _Line:
    """One account's. Masked requests stand apart, so that others pass those that lack a slot."""

    def __init__(self) -> None:
        self.plain: list[Flight] = []
        self.masked: list[Flight] = []
        self.passes = 0

    def __iter__(self) -> Iterator[Flight]:
        return chain(self.plain, self.masked)

    def kind_of(self, flight: Flight) -> list[Flight]:
        return self.masked if flight.request.masked else self.plain

    def add(self, flight: Flight) -> None:
        insort(self.kind_of(flight), flight, key=_rank)

    def remove(self, flight: Flight) -> None:
        flights = self.kind_of(flight)
        del flights[bisect_left(flights, _rank(flight), key=_rank)]

    def note_pass(self, priority: int) -> None:
        """A request of this priority has been sent."""
        passed = any(last.priority > priority for last in self.plain[-1:] + self.masked[-1:])
        self.passes = self.passes + 1 if passed else 0
        if self.passes == MOST_PASSES:
            self.passes = 0
            oldest = min((f for f in self if f.priority > priority), key=attrgetter("number"))
            self.remove(oldest)
            raised_before = oldest.priority < oldest.request.priority
            oldest.priority = _BEFORE_ALL if raised_before else priority
            self.add(oldest)


class Backlog:
    """If `fair`, each account has a line, in the scheduler's order. Otherwise first come, first
    served.
    """

    def __init__(self, on_resize: Callable[[], None], *, fair: bool) -> None:
        self._on_resize = on_resize
        self._fair = fair
        self._lines: dict[str, _Line] = {}  # the one that has gone longest without a turn first
        self._flights: dict[Flight, None] = {}
        self._arrivals = self._tokens = 0

    def __len__(self) -> int:
        return len(self._flights)

    def __iter__(self) -> Iterator[Flight]:
        return iter(self._flights)

    def give_place(self, flight: Flight) -> None:
        """For a new request, which may never have to wait."""
        request = flight.request
        self._arrivals += 1
        flight.number = self._arrivals
        if self._fair:
            self._tokens += len(request.prompt)
            flight.account, flight.priority = request.account, request.priority
            flight.due = self._tokens + STRETCH * len(request.prompt)

    def add(self, flight: Flight) -> None:
        """In the place that it was given."""
        self._flights[flight] = None
        (self._lines.get(flight.account) or self._new_line(flight.account)).add(flight)
        self._on_resize()

    def discard(self, flight: Flight, *, sent: bool = False) -> None:
        if flight not in self._flights:
            return
        del self._flights[flight]
        line = self._lines[flight.account]
        line.remove(flight)
        if not (line.plain or line.masked):
            del self._lines[flight.account]
        elif sent:
            line.note_pass(flight.priority)
            self._lines[flight.account] = self._lines.pop(flight.account)
        self._on_resize()

    def firsts(self, *, has_mask_slot: bool) -> Iterator[Flight]:
        """Of each line."""
        for line in self._lines.values():
            if heads := line.plain[:1] + line.masked[:has_mask_slot]:
                yield min(heads, key=_rank)

    def _new_line(self, account: str) -> _Line:
        line = self._lines[account] = _Line()
        return line
