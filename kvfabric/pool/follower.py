"""Follows one engine's block log, and tells the intake what to pull from it."""

import time
from collections.abc import Callable, Sequence

from ...nic.kv_offer import KvOffer
from ...ringbuf.status import BlockChange
from .intake import Intake
from .wants import Wants


class Follower:
    """A watcher's listener."""

    def __init__(self, intake: Intake, on_news: Callable[[], None]) -> None:
        self._intake, self._on_news = intake, on_news
        self._node: int | None = None
        self._wants: Wants | None = None
        self.introduced_at = time.monotonic()

    def on_reset(self, offer: KvOffer | None) -> None:
        # One engine may have been introduced under two addresses.
        if self._node is not None and self._intake.wants.get(self._node) is self._wants:
            del self._intake.wants[self._node]
        self._node = self._wants = None
        if offer and offer.serves and offer.role != "pool" and offer.node not in self._intake.wants:
            self._node = offer.node
            self._wants = self._intake.wants[offer.node] = Wants()

    def on_held(self, names: Sequence[bytes]) -> None:
        if self._wants is not None:
            self._wants.add(names)
            self._on_news()

    def on_changes(self, changes: Sequence[BlockChange]) -> None:
        if self._wants is None:
            return
        stored: dict[bytes, None] = {}
        removed = []
        for change in changes:
            if change.stored:
                stored[change.name] = None
            else:
                stored.pop(change.name, None)
                self._wants.discard(change.name)
                removed.append(change.name)
        # The pool's copy matters from now on. An engine evicts tails first, which gives the order.
        self._intake.use(removed[::-1])
        self.on_held(list(stored))

    def on_look(self) -> None:
        pass
