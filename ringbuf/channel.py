"""A frontend's end of one connection's rings, on any fabric."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._native import ffi, lib
from ..errors import HostlessError
from .encoding import decode_events
from .records import Final, Token
from .slot_shape import SlotShape
from .status import BlockChange, Status

STATUS_ATTEMPTS = 100

FABRIC_FAILURES = {
    lib.HL_FABRIC_OUT_OF_RANGE: "a transfer was out of range",
    lib.HL_FABRIC_NO_ACCESS: "a transfer was not permitted",
    lib.HL_FABRIC_TIMED_OUT: "a transfer timed out",
}
CLOSURES = {
    lib.HL_SLOT_SILENT: "the device closed it after missing this frontend's heartbeat",
    lib.HL_SLOT_CORRUPT: "the device closed it because a command stayed unreadable",
    lib.HL_SLOT_MISUSED: "the device closed it because a command broke the protocol",
    lib.HL_SLOT_REVOKED: "the host revoked it",
}


class ChannelError(HostlessError):
    """The connection is of no further use."""


class Received(NamedTuple):
    events: Iterator[tuple[int, int, Token | Final]]  # valid until the next receive
    closure: str | None  # why the device has closed the slot, if it has
    unreadable: bool  # something failed its check: receive again soon


class Channel:
    def __init__(self, endpoint: Any, shape: SlotShape, epoch: int, heartbeat_ms: int) -> None:
        """Takes over `endpoint`, an `HlEndpoint *`, and starts the heartbeat."""
        self.shape = shape
        self._native = lib.hl_channel_open(endpoint, shape.native(), epoch, heartbeat_ms)
        self._received = ffi.new("HlReceived *")

    def stage(self, record: bytes) -> bool:
        """False if the command ring has no room yet. There is always room for a cancel."""
        return bool(_checked(lib.hl_channel_stage(self._handle(), record)))

    def flush(self) -> None:
        _checked(lib.hl_channel_flush(self._handle()))

    def receive(self) -> Received:
        received = self._received
        _checked(lib.hl_channel_receive(self._handle(), received))
        events = decode_events(received.records, received.bytes)
        return Received(events, CLOSURES.get(received.slot_state), bool(received.unreadable))

    def status(self) -> Status | None:
        """None if the page stays half-written, as when the device stopped in the middle."""
        page = ffi.new("HlStatus *")
        for _ in range(STATUS_ATTEMPTS):
            if _checked(lib.hl_channel_read_status(self._handle(), page)):
                return Status.from_native(page)
        return None

    def block_log(self, first: int, end: int) -> list[BlockChange]:
        """Entries from `first` up to `end`; fewer if the log has overwritten them."""
        entries = ffi.new("HlBlockLogEntry[]", min(end - first, lib.HL_BLOCK_LOG_ENTRIES))
        count = lib.hl_channel_read_block_log(self._handle(), first, len(entries), entries)
        return [
            BlockChange(
                entry.change == lib.HL_BLOCK_STORED, ffi.buffer(ffi.addressof(entry, "name"))[:]
            )
            for entry in entries[0 : _checked(count)]
        ]

    def close(self) -> None:
        native, self._native = self._native, None
        if native is not None:
            lib.hl_channel_close(native)

    def _handle(self) -> Any:
        if self._native is None:
            raise ChannelError("it was closed")
        return self._native


def _checked(result: int) -> int:
    if result < 0:
        raise ChannelError(FABRIC_FAILURES[result])
    return result
