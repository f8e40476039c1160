"""Keeps a listener's copy of a node's names up to date, from its directory and its block log."""

from collections.abc import Sequence
from typing import Protocol

from ..nic.kv_offer import KvOffer
from ..ringbuf.status import BlockChange
from .node_reader import LOG_ENTRIES, PIECE_ENTRIES, NodeReader

# A GPU's stores may arrive out of order, so an entry that fails its check gets a few more tries.
MOST_FRUITLESS_READS = 8


class Listener(Protocol):
    """A name may be stored twice, or removed when it is unknown. The last word on it is right."""

    def on_reset(self, offer: KvOffer | None) -> None:
        """Forget the node's names. It is down, or a snapshot follows."""

    def on_held(self, names: Sequence[bytes]) -> None:
        """A piece of the snapshot."""

    def on_changes(self, changes: Sequence[BlockChange]) -> None:
        """A piece of the log."""

    def on_look(self) -> None:
        """The watcher has new pages."""


class NameFollower:
    """The log is followed from before the snapshot's first piece, so it brings every change that a
    piece can miss. The two take turns, so the log cannot lap a long snapshot.
    """

    def __init__(self, reader: NodeReader, offer: KvOffer, listener: Listener, head: int) -> None:
        self._reader = reader
        self._offer = offer
        self._listener = listener
        self._tail = self._next_entry = self._fruitless_reads = 0
        self._start_over(head)

    async def advance(self, head: int) -> bool:
        """Reads at most a piece of each, and returns whether it has caught up with `head`."""
        lapped = not 0 <= head - self._tail <= LOG_ENTRIES
        if lapped or self._fruitless_reads == MOST_FRUITLESS_READS:
            self._start_over(head)
        if self._tail < head:
            changes = await self._reader.changes(self._tail, head)
            self._tail += len(changes)
            self._fruitless_reads = 0 if changes else self._fruitless_reads + 1
            if changes:
                self._listener.on_changes(changes)
        if self._next_entry < self._offer.entries:
            if names := await self._reader.held(self._next_entry):
                self._listener.on_held(names)
            self._next_entry += PIECE_ENTRIES
        return self._tail == head and self._next_entry >= self._offer.entries

    def _start_over(self, head: int) -> None:
        self._tail = head
        self._next_entry = 0
        self._fruitless_reads = 0
        self._listener.on_reset(self._offer)
