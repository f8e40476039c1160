"""What comes of submitting a request to a link: a ticket, or one of two refusals."""

from dataclasses import dataclass

from ..errors import HostlessError
from ..ringbuf.dispatcher import Flight
from .address import Address
from .session import Session


class LinkDown(HostlessError):  # noqa: N818
    """The engine cannot take requests now."""


class QueueFull(HostlessError):  # noqa: N818
    """Too many requests wait for the engine already."""


@dataclass(frozen=True, slots=True)
class Ticket:
    engine: Address
    _session: Session
    _flight: Flight

    def cancel(self) -> None:
        """After this the listener hears nothing more. It may be called at any time, and again."""
        self._session.cancel(self._flight)
