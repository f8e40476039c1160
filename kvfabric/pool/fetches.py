"""Brings a prefix from disk into memory, ahead of an engine's pull."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

from ...ringbuf.records import BLOCK_TOKENS
from .catalogue import DISK, MEMORY, Catalogue
from .memory import Memory
from .store import Store

log = logging.getLogger(__name__)

READERS = 4
RUN_BYTES = 8 * 2**20  # that one thread reads in one go
RUN_BLOCKS = 128
RUNS_AHEAD = READERS - 1  # of one fetch, which so leaves a thread to the others
FETCH_SECONDS = 10.0
KEEP_SECONDS = 2.0
QUIET_SECONDS = 60.0  # between warnings about damaged blocks


class Fetches:
    def __init__(
        self,
        catalogue: Catalogue,
        memory: Memory,
        store: Store | None,
        on_used: Callable[[Sequence[bytes]], None],
    ) -> None:
        self._catalogue, self._memory, self._store = catalogue, memory, store
        self._on_used = on_used
        self._threads = ThreadPoolExecutor(READERS, "fetch")
        self._run = max(1, min(RUN_BLOCKS, RUN_BYTES // memory.block_bytes))
        self._reading: dict[bytes, asyncio.Task[None]] = {}
        self._most_reading = max(1, catalogue.blocks // 2)
        self._kept: deque[tuple[float, list[int]]] = deque()  # until when, and which blocks
        self._kept_blocks = 0
        self._quiet_until = 0.0

    async def fetch(self, names: Sequence[bytes]) -> int:
        """How many of the leading names can be pulled now."""
        catalogue = self._catalogue
        names = list(takewhile(catalogue.holds, names))
        catalogue.use(names)  # or making room for some could evict the others
        wanted, ready = names[: catalogue.blocks], []
        catalogue.status.running += 1
        try:
            deadline = time.monotonic() + FETCH_SECONDS
            for at, name in enumerate(wanted):
                if catalogue.find(MEMORY, name) is None:
                    await self._bring(wanted[at : at + RUNS_AHEAD * self._run], deadline)
                if (block := catalogue.find(MEMORY, name)) is None:
                    break
                catalogue.pin(block)
                ready.append(block)
        finally:
            catalogue.status.running -= 1
            self._keep(ready)
        catalogue.use(names)
        self._on_used(names)
        catalogue.status.finished_requests += 1
        catalogue.status.cache_hit_tokens += len(ready) * BLOCK_TOKENS
        return len(ready)

    def expire(self) -> None:
        while self._kept and self._kept[0][0] <= time.monotonic():
            self._release_oldest()

    @property
    def idle(self) -> bool:
        return not self._reading

    async def finish(self) -> None:
        while self._reading:
            await asyncio.wait(set(self._reading.values()))

    async def _bring(self, names: Sequence[bytes], deadline: float) -> None:
        """Returns when the first has been read, or cannot be. The others are read ahead."""
        while names[0] not in self._reading and len(self._reading) >= self._most_reading:
            if not await _one_ends(set(self._reading.values()), deadline):
                return
        if not self._catalogue.status.draining:
            self._start_reads(names)
        if names[0] in self._reading:
            await _one_ends({self._reading[names[0]]}, deadline)

    def _start_reads(self, names: Sequence[bytes]) -> None:
        catalogue = self._catalogue
        entries: dict[bytes, int] = {}
        for name in names:
            if name not in self._reading and catalogue.find(MEMORY, name) is None:
                entry = catalogue.find(DISK, name)
                if entry is None or len(self._reading) + len(entries) >= self._most_reading:
                    break
                entries[name] = entry
        blocks = catalogue.take(MEMORY, len(entries))
        while len(blocks) < len(entries) and self._kept:
            self._release_oldest()
            blocks += catalogue.take(MEMORY, len(entries) - len(blocks))
        reads = list(zip(entries, entries.values(), blocks, strict=False))
        for first in range(0, len(reads), self._run):
            run = reads[first : first + self._run]
            task = asyncio.create_task(self._read(run))
            for name, entry, _ in run:
                catalogue.pin(entry)
                self._reading[name] = task

    async def _read(self, run: Sequence[tuple[bytes, int, int]]) -> None:
        catalogue, store = self._catalogue, self._store
        assert store is not None

        def read() -> list[bool]:
            return [
                store.read(entry - catalogue.blocks, name, self._memory.block(block))
                for name, entry, block in run
            ]

        verdicts = await asyncio.wrap_future(self._threads.submit(read))
        for (name, entry, block), sound in zip(run, verdicts, strict=True):
            del self._reading[name]
            catalogue.unpin(entry)
            if sound:
                catalogue.publish(block, name)
            else:
                catalogue.give_back(block)
                catalogue.drop(entry)
        if not all(verdicts) and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + QUIET_SECONDS
            log.warning("Dropped damaged blocks of %s; engines will recompute them", store.path)

    def _keep(self, blocks: list[int]) -> None:
        """A hint, which gives way to later fetches. Half of the memory stays open to new blocks."""
        if not blocks:
            return
        self._kept.append((time.monotonic() + KEEP_SECONDS, blocks))
        self._kept_blocks += len(blocks)
        while len(self._kept) > 1 and self._kept_blocks > self._catalogue.blocks // 2:
            self._release_oldest()

    def _release_oldest(self) -> None:
        _, blocks = self._kept.popleft()
        self._kept_blocks -= len(blocks)
        for block in blocks:
            self._catalogue.unpin(block)


async def _one_ends(reads: set[asyncio.Task[None]], deadline: float) -> bool:
    seconds = max(0, deadline - time.monotonic())
    ended, _ = await asyncio.wait(reads, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return bool(ended)
