"""What has gone wrong for one request, which decides where it may still go."""

from ...ringbuf.records import End, Final
from .member import Member

# The request itself may be what brings engines down. A token between two losses speaks for it.
MOST_LOSSES_IN_A_ROW = 3
MOST_FAILOVERS = 8


class Setbacks:
    def __init__(self) -> None:
        self.failovers = 0  # and moves that failed
        self.spurned: dict[Member, str] = {}  # with why; since the last token, like the next
        self._losses = 0
        self._events = 0

    @property
    def too_many(self) -> bool:
        return self._losses >= MOST_LOSSES_IN_A_ROW or self.failovers >= MOST_FAILOVERS

    def note_progress(self, events: int) -> None:
        if events > self._events:
            self._events, self._losses = events, 0
            self.spurned.clear()

    def note_loss(self, member: Member, final: Final) -> None:
        self.spurned[member] = final.detail
        self._losses += final.reason is End.LINK_LOST
