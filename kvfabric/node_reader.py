"""One-sided reads of a node's pages, block log and directory, from an event loop."""

import asyncio
from typing import Any

from .._native import ffi, lib
from ..nic.reading import Reading
from ..ringbuf.channel import FABRIC_FAILURES, ChannelError
from ..ringbuf.status import BlockChange, Load, Status
from .block_names import NAME_BYTES

PIECE_ENTRIES = 4096
LOG_ENTRIES: int = lib.HL_BLOCK_LOG_ENTRIES
FIRST_POLL_SECONDS = 0.001
LONGEST_POLL_SECONDS = 0.05

_ENTRY_BYTES = ffi.sizeof("HlBlockLogEntry")
_LOG_OFFSET = ffi.offsetof("HlStatusRegion", "block_log")
_STATUS_BYTES = ffi.sizeof("HlStatus")
_HEAD_BYTES = ffi.sizeof("HlDirectoryHead")
_SEQUENCE_BYTES = 8


class NodeReader:
    """For one task at a time. After a ChannelError or a cancel, only `close` may follow."""

    def __init__(self, reading: Reading, timeout: float) -> None:
        """Takes `reading` over."""
        self._reading = reading
        self._timeout = timeout
        self._layout = reading.offer.layout()
        [(self._endpoint, _)] = reading.ports
        self._memory = ffi.new("HlBlockLogEntry[]", PIECE_ENTRIES)  # the largest of the reads
        self._bytes = ffi.buffer(self._memory)
        self._region = lib.hl_endpoint_register(self._endpoint, self._memory, len(self._bytes))
        self._status = ffi.new("HlStatus *")
        self._page_reads = self._batch(
            (lib.HL_REGION_STATUS, 0, _STATUS_BYTES), (lib.HL_REGION_DIRECTORY, 0, _HEAD_BYTES)
        )

    def close(self) -> None:
        self._reading.close()

    async def pages(self) -> tuple[Status, Load] | None:
        """None if either was caught half-written."""
        await self._read(self._page_reads)
        status = ffi.cast("HlStatus *", self._memory)
        load = Load.from_head(ffi.cast("HlDirectoryHead *", status + 1))
        if load is None or not lib.hl_copy_status(status, self._status):
            return None
        return Status.from_native(self._status), load

    async def changes(self, first: int, end: int) -> list[BlockChange]:
        """A piece of the log. It stops at an entry that is still on its way or was written over."""
        at = first % LOG_ENTRIES
        count = min(end - first, PIECE_ENTRIES, LOG_ENTRIES - at)
        place = lib.HL_REGION_STATUS, _LOG_OFFSET + at * _ENTRY_BYTES, count * _ENTRY_BYTES
        await self._read(self._batch(place))
        intact = lib.hl_count_intact_entries(self._memory, first, count)
        data = self._bytes[: intact * _ENTRY_BYTES]
        ends = range(_ENTRY_BYTES, len(data) + 1, _ENTRY_BYTES)
        return [
            BlockChange(entry.change == lib.HL_BLOCK_STORED, data[stop - NAME_BYTES : stop])
            for entry, stop in zip(self._memory, ends, strict=False)
        ]

    async def held(self, first: int) -> list[bytes]:
        """The names in a piece of the directory, but for any that changed while it was read."""
        count = min(self._layout.entries - first, PIECE_ENTRIES)
        before = await self._sequences(first, count)
        published = [i for i, sequence in enumerate(before) if sequence and sequence % 2 == 0]
        if not published:
            return []
        names = await self._directory(self._layout.names, NAME_BYTES, first, count)
        after = await self._sequences(first, count)
        return [
            names[i * NAME_BYTES : (i + 1) * NAME_BYTES] for i in published if before[i] == after[i]
        ]

    async def _sequences(self, first: int, count: int) -> list[int]:
        words = await self._directory(self._layout.sequences, _SEQUENCE_BYTES, first, count)
        return memoryview(words).cast("Q").tolist()

    async def _directory(self, array: int, width: int, first: int, count: int) -> bytes:
        place = lib.HL_REGION_DIRECTORY, array + first * width, count * width
        await self._read(self._batch(place))
        return bytes(self._bytes[: count * width])

    def _batch(self, *places: tuple[int, int, int]) -> Any:
        """READs of (region, offset, bytes), which land end to end."""
        transfers, landed = [], 0
        for region, offset, size in places:
            transfers.append((lib.HL_READ, self._region, landed, region, offset, size))
            landed += size
        return ffi.new("HlTransfer[]", transfers)

    async def _read(self, batch: Any) -> None:
        number = lib.hl_endpoint_post(self._endpoint, batch, len(batch))
        # Pauses are added up, so that a pause of this process is not held against the node.
        pause = waited = 0.0
        while (completed := lib.hl_endpoint_poll(self._endpoint)) < number:
            if completed < 0 or waited > self._timeout:
                raise ChannelError(FABRIC_FAILURES.get(completed, "a transfer timed out"))
            await asyncio.sleep(pause)
            waited += pause
            pause = min(max(2 * pause, FIRST_POLL_SECONDS), LONGEST_POLL_SECONDS)
