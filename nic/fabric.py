"""What every fabric gives the two ends of a connection. Transfers are in `csrc/fabric/`."""

from dataclasses import dataclass
from typing import Protocol

from ..ringbuf.channel import Channel
from .memory_file import MemoryFile


@dataclass(frozen=True)
class Lease:
    """One connection slot, for one peer."""

    index: int
    epoch: int
    slot: MemoryFile
    doorbell: int  # that the device rings


class Slots(Protocol):
    """The engine's memory, as a fabric lends it out."""

    status: MemoryFile  # every peer may read it
    doorbell: int  # that wakes the device

    def lease(self) -> Lease | None:
        """None if every slot is taken."""

    def give_back(self, lease: Lease) -> None:
        """Only once its peer can no longer reach the slot."""


class Connection(Protocol):
    """The frontend's end."""

    channel: Channel
    doorbell: int  # readable when the device has news
    hang_up: int  # readable when the engine is gone

    def close(self) -> None: ...
