"""A pool's memory and disk, once it knows the size of a block."""

import asyncio
import logging
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from ...errors import HostlessError
from .catalogue import Catalogue
from .fetches import Fetches
from .intake import Intake
from .memory import Memory
from .sizes import shown
from .spill import Spill
from .store import Store, places_in

log = logging.getLogger(__name__)

LEAST_BLOCKS = 4
MOST_BLOCKS = 2**24  # of each tier: every frontend keeps their names too


class Tiers:
    """Making it reads the store's index, so any thread may. The rest is for the event loop."""

    def __init__(
        self, block_bytes: int, memory_bytes: int, store: Store | None, disk_bytes: int
    ) -> None:
        blocks = bounded_blocks("--memory", memory_bytes // block_bytes, block_bytes)
        places, survivors = 0, None
        if store:
            places = bounded_blocks("--disk-size", places_in(disk_bytes, block_bytes), block_bytes)
            survivors = store.load(places)
        self.catalogue = Catalogue(blocks, places, survivors)
        self._store = store
        self.memory = Memory(blocks, block_bytes)
        self._spill = Spill(self.catalogue, self.memory, store, self.turn) if store else None
        self.intake = Intake(self.catalogue, block_bytes, self._spill)
        self.fetches = Fetches(self.catalogue, self.memory, store, self._on_fetched)
        self.spilling: asyncio.Task[None] | None = None
        self._sources: Callable[[], Container[int]] = set

    def start(self, sources: Callable[[], Container[int]]) -> None:
        """`sources` gives the nodes that the mover can pull from."""
        self._sources = sources
        if self._spill:
            self.spilling = asyncio.create_task(self._spill.run())

    def turn(self) -> None:
        """Does what can be done without waiting, and publishes the pages."""
        self.intake.collect()
        self.fetches.expire()
        self.intake.post(self._sources())
        unwritten = self._spill.waiting if self._spill else 0
        self.catalogue.status.waiting = self.intake.waiting + unwritten
        self.catalogue.report()

    async def finish(self, seconds: float) -> bool:
        """Writes the rest to disk. False if a disk call may still be running after `seconds`."""
        self.catalogue.status.draining = 1
        self.turn()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self._spill and self.spilling:
                    self._spill.stop()
                    await asyncio.shield(self.spilling)
                await self.fetches.finish()
        if self._spill and self._spill.waiting:
            log.warning("Stopping with %d blocks not written to disk", self._spill.waiting)
        return self.fetches.idle and (self.spilling is None or self.spilling.done())

    def close(self) -> None:
        """After `finish`, once no reader and no mover is left."""
        for part in (self.intake, self.memory, self.catalogue, self._store):
            if part:
                part.close()

    def __str__(self) -> str:
        catalogue = self.catalogue
        text = f"{catalogue.blocks:,} blocks of {shown(self.memory.block_bytes)} in memory"
        if catalogue.places:
            kept = catalogue.status.cached_blocks
            text += f" and {catalogue.places:,} on disk, where {kept:,} were kept"
        return text

    def _on_fetched(self, names: Sequence[bytes]) -> None:
        if self._spill:
            self._spill.note_use(names)
            for name in names:  # the disk may have evicted it, or failed to take it
                self._spill.add(name)


def bounded_blocks(flag: str, blocks: int, block_bytes: int) -> int:
    if blocks < LEAST_BLOCKS:
        raise HostlessError(
            f"{flag} holds fewer than {LEAST_BLOCKS} of this model's blocks, which take "
            f"{shown(block_bytes)} each; raise it."
        )
    if blocks > MOST_BLOCKS:
        log.warning(
            "Using %s of %s: a tier holds at most %d blocks",
            shown(MOST_BLOCKS * block_bytes),
            flag,
            MOST_BLOCKS,
        )
    return min(blocks, MOST_BLOCKS)
