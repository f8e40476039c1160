"""Pulls the blocks that engines hold and the pool lacks."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass

from .catalogue import MEMORY, Catalogue
from .pull_page import PullPage
from .spill import Spill
from .wants import BATCH_NAMES, Batch, Wants

PULL_BYTES = 64 * 2**20


@dataclass(frozen=True)
class _Pull:
    index: int
    wants: Wants
    batch: Batch
    positions: list[int]  # in the batch
    blocks: list[int]


class Intake:
    """Each engine has one pull out at most, and they take turns at the room that there is."""

    def __init__(
        self,
        catalogue: Catalogue,
        block_bytes: int,
        spill: Spill | None,
    ) -> None:
        self._catalogue, self._spill = catalogue, spill
        self.page = PullPage()
        self.wakes_mover, self.wakes_pool = (
            os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK) for _ in range(2)
        )
        self.wants: dict[int, Wants] = {}  # by node
        self._pulls: dict[int, _Pull] = {}
        self._coming: set[bytes] = set()
        self._longest = max(1, min(BATCH_NAMES, PULL_BYTES // block_bytes, catalogue.blocks // 8))

    @property
    def waiting(self) -> int:
        return sum(map(len, self.wants.values()))

    def collect(self) -> None:
        for node, pull in list(self._pulls.items()):
            if (landed := self.page.collect(pull.index)) is not None:
                del self._pulls[node]
                self._finish(pull, landed)

    def post(self, sources: Container[int]) -> None:
        for node in [node for node in self.wants if node in sources and node not in self._pulls]:
            room = self._spill.room() if self._spill else self._catalogue.blocks // 2
            most = min(self._longest, room - self._catalogue.load.reserved_blocks)
            if self.page.free and self._post(node, most):
                self.wants[node] = self.wants.pop(node)
                os.eventfd_write(self.wakes_mover, 1)

    def use(self, names: Sequence[bytes]) -> None:
        self._catalogue.use(names)
        if self._spill:
            self._spill.note_use(names)

    def close(self) -> None:
        os.close(self.wakes_mover)
        os.close(self.wakes_pool)

    def _post(self, node: int, most: int) -> bool:
        catalogue, wants = self._catalogue, self.wants[node]
        while batch := wants.first():
            while batch.done < len(batch.names) and not self._lacks(wants, batch.names[batch.done]):
                wants.advance(batch, 1)
            if batch.done < len(batch.names):
                break
            self.use(batch.names)
        if batch is None or not (positions := self._next_positions(wants, batch, most)):
            return False
        catalogue.use(batch.names)  # or making room for its tail could evict its head
        if not (blocks := catalogue.take(MEMORY, len(positions))):
            return False
        del positions[len(blocks) :]
        names = [batch.names[at] for at in positions]
        self._coming.update(names)
        index = self.page.post(node, names, blocks)
        self._pulls[node] = _Pull(index, wants, batch, positions, blocks)
        catalogue.load.reserved_blocks += len(blocks)
        catalogue.load.pulls += 1
        return True

    def _next_positions(self, wants: Wants, batch: Batch, most: int) -> list[int]:
        """It waits at a name that is coming from another engine, since that pull may fail."""
        positions: list[int] = []
        for at in range(batch.done, len(batch.names)):
            if len(positions) >= most or batch.names[at] in self._coming:
                break
            if self._lacks(wants, batch.names[at]):
                positions.append(at)
        return positions

    def _lacks(self, wants: Wants, name: bytes) -> bool:
        return name in wants and not self._catalogue.holds(name)

    def _finish(self, pull: _Pull, landed: int) -> None:
        catalogue, batch = self._catalogue, pull.batch
        names = [batch.names[at] for at in pull.positions]
        self._coming.difference_update(names)
        for name, block in zip(names[:landed], pull.blocks, strict=False):
            catalogue.publish(block, name)
            if self._spill:
                self._spill.add(name)
        for block in reversed(pull.blocks[landed:]):
            catalogue.give_back(block)
        catalogue.load.reserved_blocks -= len(names)
        catalogue.load.pulled_blocks += landed
        done = pull.positions[-1] + 1
        if landed < len(names):
            # A first miss may be due to the connection. A second leaves out that block alone.
            done = pull.positions[landed] + (batch.missed == pull.positions[landed])
            batch.missed = pull.positions[landed]
            catalogue.load.missed_pulls += 1
        pull.wants.advance(batch, done - batch.done)
        self.use(batch.names)
