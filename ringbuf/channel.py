"""A frontend's end of one connection's rings, on any fabric."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._native import ffi, lib
from ..errors import HostlessError
from .encoding import Handle, decode_events
from .mask import Mask
from .records import Final, Token
from .slot_shape import SlotShape
from .status import Status

STATUS_ATTEMPTS = 100
NO_THREAD = "Cannot start a thread for the connection; raise `ulimit -u` and `ulimit -v`."

FABRIC_FAILURES = {
    lib.HL_FABRIC_OUT_OF_RANGE: "a transfer was out of range",
    lib.HL_FABRIC_NO_ACCESS: "a transfer was not permitted",
    lib.HL_FABRIC_TIMED_OUT: "a transfer timed out",
    lib.HL_FABRIC_PEER_GONE: "the engine has stopped or revoked it, or the link is down",
    lib.HL_FABRIC_OVERRUN: "too many transfers were pending",
    lib.HL_FABRIC_UNPINNED: "memory could not be registered, which `ulimit -l` limits",
    lib.HL_FABRIC_BROKEN: "the fabric reported a fault",
    lib.HL_FABRIC_GARBLED: "the bytes came back changed",
}
CLOSURES = {
    lib.HL_SLOT_SILENT: "the device closed it after missing the frontend's heartbeat",
    lib.HL_SLOT_CORRUPT: "the device closed it because a command stayed unreadable",
    lib.HL_SLOT_MISUSED: "the device closed it because a command broke the protocol",
    lib.HL_SLOT_REVOKED: "the host revoked it",
    lib.HL_SLOT_LEFT: "its frontend left",
}


class ChannelError(HostlessError):
    """The connection is of no further use."""


class Received(NamedTuple):
    events: Iterator[tuple[int, int, Token | Final]]  # valid until the next receive
    closure: str | None  # why the device has closed the slot, if it has
    unreadable: bool  # something failed its check: receive again soon


class Traffic(NamedTuple):
    reads: int
    writes: int
    bytes_read: int
    bytes_written: int


class Channel:
    def __init__(self, endpoint: Any, shape: SlotShape, epoch: int, heartbeat_ms: int) -> None:
        """Takes over `endpoint`, an `HlEndpoint *`, and starts the heartbeat."""
        self.shape = shape
        self._native = lib.hl_channel_open(endpoint, shape.native(), epoch, heartbeat_ms)
        if not self._native:
            raise HostlessError(NO_THREAD)
        self._received = ffi.new("HlReceived *")
        self._traffic = Traffic(0, 0, 0, 0)

    def probe(self, size: int = lib.HL_MAX_PROBE_BYTES) -> float:
        """Waits while bytes go there and back, and returns the seconds. Only before `stage`."""
        start = time.perf_counter()
        _checked(lib.hl_channel_probe(self._handle(), size))
        return time.perf_counter() - start

    def order_by_reads(self) -> None:
        """For a GPU that may see WRITEs out of order: a READ then separates records and counter."""
        lib.hl_channel_order_by_reads(self._handle())

    def start_courier(self, doorbell: int) -> None:
        """From now on a native thread polls, and writes to that eventfd when there is news.

        Only `probe` then waits for the fabric, and `status` may be 250 ms old.
        """
        if not lib.hl_channel_start_courier(self._handle(), doorbell):
            raise HostlessError(NO_THREAD)

    def stage(self, record: bytes) -> bool:
        """False if the command ring has no room yet. There is always room for a cancel."""
        return bool(_checked(lib.hl_channel_stage(self._handle(), record)))

    def flush(self) -> None:
        _checked(lib.hl_channel_flush(self._handle()))

    def write_mask(self, mask_slot: int, handle: Handle, mask: Mask) -> None:
        """It needs no flush."""
        assert len(mask.bits) == self.shape.mask_bytes
        bits = ffi.from_buffer("uint8_t[]", mask.bits)
        native = ffi.new("HlMask *", (mask_slot, handle, mask.position, bits))
        _checked(lib.hl_channel_write_mask(self._handle(), native))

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

    def traffic(self) -> Traffic:
        """What it has posted. It still answers once closed."""
        if self._native is not None:
            counted = lib.hl_channel_traffic(self._native)
            self._traffic = Traffic(*(getattr(counted, field) for field in Traffic._fields))
        return self._traffic

    def interrupt(self) -> None:
        """Makes another thread's wait fail soon. Only `close` may follow."""
        lib.hl_channel_interrupt(self._handle())

    def close(self) -> None:
        self.traffic()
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
