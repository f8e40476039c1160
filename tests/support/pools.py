"""Blocks whose bytes follow from their names, and a pool's tiers with the test as their mover."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

from hostless._native import ffi, lib
from hostless.kvfabric.pool.catalogue import MEMORY
from hostless.kvfabric.pool.index import RECORD_BYTES
from hostless.kvfabric.pool.store import Store
from hostless.kvfabric.pool.tiers import Tiers
from hostless.kvfabric.pool.wants import Wants
from support.links import PATIENCE

BLOCK_BYTES = 256


def name(label):
    return hashlib.shake_128(str(label).encode()).digest(16)


def chain(label, length):
    return [name((label, at)) for at in range(length)]


def contents(name, size=BLOCK_BYTES):
    return hashlib.shake_128(name).digest(size)


def put(store, place, name, stamp=1):
    store.write(place, name, stamp, memoryview(contents(name, store.block_bytes)))


def reopened(path, places, block_bytes=BLOCK_BYTES):
    """What a restart offers, and what it serves of that, as names by place, oldest first."""
    store = Store(path, block_bytes)
    offered = {int(one["place"]): one["name"].tobytes() for one in store.load(places)}
    served, data = {}, bytearray(block_bytes)
    for place, held in offered.items():
        if store.read(place, held, memoryview(data)):
            assert data == contents(held, block_bytes)
            served[place] = held
    store.close()
    return offered, served


class Rig:
    def __init__(self, tiers):
        self.tiers, self.catalogue = tiers, tiers.catalogue
        self.gone = set()  # names that no engine has any more
        self.frozen = set()  # nodes
        self.pulled = []
        self._served = {}

    def offer(self, names, node=1):
        self.tiers.intake.wants.setdefault(node, Wants()).add(names)
        self.tiers.turn()

    async def take_in(self, names):
        self.offer(names)
        await self.until(lambda: self.catalogue.status.waiting == 0)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                self.move()
                await asyncio.sleep(0.001)

    def move(self):
        for index, pull in enumerate(self.tiers.intake.page.native.pulls):
            if pull.order != self._served.get(index, 0) and pull.source not in self.frozen:
                self._served[index] = pull.order
                pull.report = pull.order << 32 | lib.HL_PULL_ENDED | self._land(pull)
        self.tiers.turn()

    def in_memory(self, names):
        """Those that a reader can reach. Their bytes must be right."""
        found = [(one, self.catalogue.find(MEMORY, one)) for one in names]
        found = [(one, block) for one, block in found if block is not None]
        assert all(self.tiers.memory.block(block) == contents(one) for one, block in found)
        return [one for one, _ in found]

    def held(self, names):
        return list(filter(self.catalogue.holds, names))

    def _land(self, pull):
        for at in range(pull.count):
            wanted = bytes(ffi.buffer(pull.names + at))
            block = self.tiers.memory.block(pull.blocks[at])
            if wanted in self.gone:
                block[:] = bytes(BLOCK_BYTES)
                return at
            block[:] = contents(wanted)
            self.pulled.append(wanted)
        return pull.count


@asynccontextmanager
async def rigged(blocks, store=None, places=0):
    tiers = Tiers(BLOCK_BYTES, blocks * BLOCK_BYTES, store, places * (BLOCK_BYTES + RECORD_BYTES))
    tiers.start(lambda: tiers.intake.wants)
    try:
        yield Rig(tiers)
    finally:
        assert await tiers.finish(PATIENCE)
        tiers.close()
