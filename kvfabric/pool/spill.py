"""Writes each block to disk soon after it arrives, so that evicting it costs nothing."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from .catalogue import DISK, MEMORY, Catalogue
from .memory import Memory
from .store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

BATCH_BYTES = 32 * 2**20
BATCH_BLOCKS = 256
MOST_RESTAMPS = 65536
SYNC_SECONDS = 5.0
RETRY_SECONDS = 1.0
STALL_SECONDS = 10.0
QUIET_SECONDS = 600.0  # between warnings about a disk that fails on and off


class _Write(NamedTuple):
    name: bytes
    block: int
    entry: int
    stamp: int


class Spill:
    """While the disk works, blocks that wait for it are pinned and pulls keep to its pace."""

    def __init__(
        self, catalogue: Catalogue, memory: Memory, store: Store, on_room: Callable[[], None]
    ) -> None:
        self._catalogue, self._memory, self._store = catalogue, memory, store
        self._on_room = on_room
        self._backlog: OrderedDict[bytes, None] = OrderedDict()
        self._pinned: dict[bytes, int] = {}
        self._most_pinned = max(1, catalogue.blocks // 2)
        self._batch = max(
            1, min(BATCH_BLOCKS, BATCH_BYTES // memory.block_bytes, catalogue.blocks // 4)
        )
        self._restamps: OrderedDict[bytes, None] = OrderedDict()
        self._thread = ThreadPoolExecutor(1, "spill")
        self._wake = asyncio.Event()
        self._failing = self._stalled = self._stopping = self._warned = False
        self._quiet_until = 0.0
        self._sync_at: float | None = None

    @property
    def waiting(self) -> int:
        return len(self._backlog)

    def room(self) -> int:
        """How many more blocks may arrive now."""
        return self._most_pinned - len(self._pinned)

    def add(self, name: bytes) -> None:
        block = self._catalogue.find(MEMORY, name)
        if block is None or name in self._backlog or self._catalogue.find(DISK, name) is not None:
            return
        if len(self._backlog) >= self._catalogue.blocks:
            self._settle(next(iter(self._backlog)))
        self._backlog[name] = None
        if not (self._failing or self._stalled) and len(self._pinned) < self._most_pinned:
            self._catalogue.pin(block)
            self._pinned[name] = block
        self._wake.set()

    def note_use(self, names: Sequence[bytes]) -> None:
        """So that a restart finds them in their new order."""
        self._restamps.update(dict.fromkeys(names[: MOST_RESTAMPS - len(self._restamps)]))
        self._sync_later()

    def stop(self) -> None:
        """`run` returns once all is written, or a write fails."""
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            if self._sync_at is not None and time.monotonic() >= self._sync_at:
                await self._sync()
            elif self._backlog:
                stopping = self._stopping
                if not await self._write_batch():
                    if stopping:
                        break
                    await asyncio.sleep(RETRY_SECONDS)
            elif self._stopping:
                break
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), SYNC_SECONDS)
        await self._sync()
        self._thread.shutdown()

    async def _write_batch(self) -> bool:
        catalogue = self._catalogue
        blocks = {}
        # A place is cleared for each block, so a failing disk is tried with one.
        for name in list(islice(self._backlog, 1 if self._failing else self._batch)):
            block = catalogue.find(MEMORY, name)
            if block is None or catalogue.find(DISK, name) is not None:
                self._settle(name)
            else:
                blocks[name] = block
        entries = catalogue.take(DISK, min(len(blocks), max(1, catalogue.places // 4)))
        writes = [
            _Write(name, block, entry, catalogue.stamp(block))
            for (name, block), entry in zip(blocks.items(), entries, strict=False)
        ]
        for write in writes:
            catalogue.pin(write.block)
        written, error = await self._in_thread(lambda: self._write(writes))
        for write in writes[:written]:
            catalogue.publish(write.entry, write.name)
            self._settle(write.name)
        for write in reversed(writes[written:]):
            catalogue.give_back(write.entry)
        for write in writes:
            catalogue.unpin(write.block)
        if error:
            self._fail(error)
        elif written:
            self._resume()
        elif blocks:  # every place is being read
            await asyncio.sleep(RETRY_SECONDS / 100)
        if written:
            self._sync_later()
        self._on_room()
        return error is None

    def _write(self, writes: Sequence[_Write]) -> tuple[int, OSError | None]:
        for done, (name, block, entry, stamp) in enumerate(writes):
            place = entry - self._catalogue.blocks
            try:
                self._store.write(place, name, stamp, self._memory.block(block))
            except OSError as error:
                return done, error
        return len(writes), None

    async def _sync(self) -> None:
        self._sync_at = None
        for _ in range(0, len(self._restamps), BATCH_BLOCKS):
            await self._restamp_batch()
        try:
            await self._in_thread(self._store.sync)
        except OSError as error:
            self._fail(error)

    async def _restamp_batch(self) -> None:
        catalogue, stamps = self._catalogue, []
        for _ in range(min(BATCH_BLOCKS, len(self._restamps))):
            name, _ = self._restamps.popitem(last=False)
            if (entry := catalogue.find(DISK, name)) is not None:
                stamps.append((entry - catalogue.blocks, name, catalogue.stamp(entry)))

        def restamp() -> None:
            for stamp in stamps:
                self._store.restamp(*stamp)

        await self._in_thread(restamp)

    def _sync_later(self) -> None:
        self._sync_at = self._sync_at or time.monotonic() + SYNC_SECONDS

    async def _in_thread(self, call: Callable[[], T]) -> T:
        running = asyncio.wrap_future(self._thread.submit(call))
        await asyncio.wait([running], timeout=STALL_SECONDS)
        if not running.done():
            self._stalled = True
            self._unpin_all()
        try:
            return await running
        finally:
            self._stalled = False

    def _settle(self, name: bytes) -> None:
        self._backlog.pop(name, None)
        if name in self._pinned:
            self._catalogue.unpin(self._pinned.pop(name))

    def _unpin_all(self) -> None:
        while self._pinned:
            self._catalogue.unpin(self._pinned.popitem()[1])
        self._on_room()

    def _fail(self, error: OSError) -> None:
        if not self._failing and time.monotonic() >= self._quiet_until:
            self._warned, self._quiet_until = True, time.monotonic() + QUIET_SECONDS
            log.warning(
                "Cannot write to %s (%s); new blocks stay in memory alone until that passes",
                self._store.path,
                error.strerror,
            )
        self._failing = True
        self._unpin_all()

    def _resume(self) -> None:
        if self._warned:
            log.info("Writing to %s again", self._store.path)
        self._failing = self._warned = False
