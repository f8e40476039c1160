"""What comes of submitting a request to a link: a ticket, or a refusal."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import HostlessError
from ..ringbuf.flight import Flight, Listener
from ..ringbuf.mask import Mask
from .address import Address
from .session import Session

if TYPE_CHECKING:
    from typing_extensions import Buffer

NO_MASKS = (
    "The engine is of a release without structured output; "
    "upgrade it, or leave the constraint out of the request."
)


class LinkDown(HostlessError):  # noqa: N818
    """The engine cannot take requests now."""


class MasksUnsupported(LinkDown):
    """The engine takes requests, but no masked ones."""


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

    def pass_to(self, listener: Listener) -> None:
        """It hears the rest, if the request has not ended."""
        if self._flight.listener is not None:
            self._flight.listener = listener

    def write_mask(self, position: int, bits: "Buffer") -> None:
        """Copies the mask for the token at `position`. It may be called at any time."""
        mask = Mask.copy_of(position, bits, self._session.shape.mask_bytes)
        self._session.write_mask(self._flight, mask)
