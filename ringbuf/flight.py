"""One request on one connection, and whom its events go to."""

import logging
from typing import Protocol

from .encoding import EncodedRequest, Handle
from .progress import Progress
from .records import Final, Request, Token

log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_token(self, token: Token) -> None: ...

    def on_final(self, final: Final) -> None: ...


class Flight:
    """One request, from when it is submitted until its final event."""

    __slots__ = (
        "account",
        "due",
        "encoded",
        "handle",
        "listener",
        "mask_slot",
        "number",
        "pages",
        "priority",
        "progress",
        "request",
    )

    def __init__(self, request: Request, listener: Listener, progress: Progress) -> None:
        self.request = request
        self.progress = progress
        self.listener: Listener | None = listener  # None once it is to hear nothing more
        self.encoded: EncodedRequest | None = None  # while it waits for credits
        self.handle: Handle | None = None  # while the device has it
        self.mask_slot = 0  # counted from 1, while the device has it
        self.pages = 0  # of credit, until the first event shows that the device has freed them
        # Its place in the backlog, which sets these.
        self.account = ""
        self.priority = self.due = self.number = 0


def tell_final(listener: Listener | None, final: Final) -> None:
    if listener is not None:
        try:
            listener.on_final(final)
        except Exception:
            log.exception("A request's listener failed")
