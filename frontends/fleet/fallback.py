"""A request on the engine that it is leaving, kept there until another engine has answered."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from ...nic.ticket import Ticket
from ...ringbuf.encoding import FAILURES
from ...ringbuf.flight import Listener, tell_final
from ...ringbuf.progress import Progress
from ...ringbuf.records import End, Final, Token
from .member import Member

log = logging.getLogger(__name__)

LOSSES = (End.LINK_LOST, End.DRAINING)


class Fallback:
    """A link's listener. So a move never fails a request, and the engine stays to be pulled from.

    It holds back what it hears, which is at most the rest of one reply: on a GPU the two engines
    need not give the same tokens.
    """

    def __init__(
        self, member: Member, ticket: Ticket, progress: Progress, on_finished: Callable[[], None]
    ) -> None:
        """Takes the ticket over, and with it `progress`. The move goes on from `departure`."""
        self.member = member
        self.ticket = ticket
        self.progress = progress
        self.departure = replace(progress, generated=list(progress.generated))
        self.lost = False
        self._on_finished = on_finished
        self._tokens: list[Token] = []
        self._final: Final | None = None
        ticket.pass_to(self)

    def on_token(self, token: Token) -> None:
        self._tokens.append(token)

    def on_final(self, final: Final) -> None:
        self.lost = final.reason in LOSSES
        if not self.lost:
            self._final = final
            self._on_finished()

    def give_back(self, listener: Listener, listens: Callable[[], bool]) -> None:
        """Tells it what was held back, for as long as it `listens`."""
        self.ticket.pass_to(listener)
        final = self._final
        try:
            for token in self._tokens:
                if listens():
                    listener.on_token(token)
        except Exception:
            log.exception("A request's listener failed")
            final = Final(End.CANCELLED, detail=FAILURES[End.CANCELLED])
        if final and listens():
            tell_final(listener, final)
