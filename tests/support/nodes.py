"""Nodes with no device: one that shows made-up holdings, and one that pulls."""

import os
import random
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

from hostless._native import ffi, lib
from hostless.kvfabric.mover import Mover
from hostless.kvfabric.sources import Sources
from hostless.nic.address import LOOPBACK, Address
from hostless.nic.engine_fabrics import EngineFabrics
from hostless.nic.fabric import GpuRange
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.fingerprint import Fingerprint
from hostless.nic.handshake import HandshakeServer
from hostless.nic.holdings import Holdings
from hostless.nic.kv_offer import KvOffer, Peer
from hostless.nic.listeners import PoolListeners
from hostless.nic.memory_file import MemoryFile
from hostless.nic.node_listeners import attend
from support.links import KEY, PATIENCE
from support.processes import wait_until

MODEL = Fingerprint(weights="w", quantisation="q", config="c", tokenizer="t", kv_layout="k")
BLOCKS, BLOCK_BYTES = 16, 4096
DIRECTORY, STATUS, KV_BLOCKS = lib.HL_REGION_DIRECTORY, lib.HL_REGION_STATUS, lib.HL_REGION_BLOCKS


def offer_of(node, fingerprint=MODEL):
    return KvOffer(
        node=node,
        role="pool",
        fingerprint=fingerprint,
        block_bytes=BLOCK_BYTES,
        blocks=BLOCKS,
        entries=BLOCKS,
        serves=True,
        pulls=True,
    )


class Memory:
    """A file of seeded bytes, and its owner's mapping."""

    def __init__(self, stack, name, size):
        self.file = stack.enter_context(closing(MemoryFile(name, size)))
        self.bytes = self.file.map()
        self.bytes[:] = random.Random(name).randbytes(size)
        self.pointer = ffi.from_buffer(self.bytes)
        self.address = int(ffi.cast("uintptr_t", self.pointer))

    def as_gpu_range(self):
        """The stand-in libibverbs takes a memory file for a dma-buf."""
        return GpuRange(self.address, self.file.size, self.file.fd, reorders_writes=False)


class Node:
    """Its host's loop runs on a thread. It notes introductions, and leaves fetches to the test."""

    def __init__(self, node, *, port=0, blocks="host", shown=True, fingerprint=MODEL, **options):
        self._stack = stack = ExitStack()
        self.offer = offer_of(node, fingerprint)
        sizes = self.offer.layout().bytes, ffi.sizeof("HlStatusRegion"), BLOCKS * BLOCK_BYTES
        self.regions = [Memory(stack, f"node{node}-{i}", size) for i, size in enumerate(sizes)]
        directory, status, pool = self.regions
        held = {"host": pool.file, "gpu": pool.as_gpu_range(), None: None}[blocks]
        self.holdings = Holdings(self.offer, directory.file, status.file, held)
        self.introductions, self.fetches = [], []

        self._handshakes = stack.enter_context(
            closing(HandshakeServer(Address(LOOPBACK, port), KEY))
        )
        self.address = self._handshakes.address
        self.peer = Peer(node, str(self.address))
        fabrics = stack.enter_context(closing(EngineFabrics(FabricOptions(**options), LOOPBACK)))
        self.listeners = stack.enter_context(closing(PoolListeners(fabrics, self)))
        self.readers = self.listeners.readers
        if shown:
            self.listeners.show(self.holdings)
        self._stop = os.eventfd(0)
        stack.callback(os.close, self._stop)
        self.thaw()
        stack.callback(self.freeze)

    def introduce(self, peers, fingerprint):
        self.introductions.append((list(peers), fingerprint))
        return [peer.node for peer in peers[:1]]

    def fetch(self, names):
        self.fetches.append((names, fetching := Future()))
        return fetching

    def freeze(self):
        """Stops the host's loop."""
        if self._thread.is_alive():
            os.eventfd_write(self._stop, 1)
            self._thread.join()

    def thaw(self):
        self._thread = threading.Thread(target=self._host, daemon=True)
        self._thread.start()

    def close(self):
        self._stack.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _host(self):
        listeners = self.listeners
        while not attend(self._handshakes, listeners, [self._stop], listeners.longest_wait()):
            pass
        os.eventfd_read(self._stop)


class Puller:
    """A mover and its sources. `added` lists the nodes that the mover has been given, in order."""

    NODE = 1

    def __init__(self, **options):
        self._stack = stack = ExitStack()
        self.added = added = []

        class NotingMover(Mover):
            def add_source(self, node, *rest):
                super().add_source(node, *rest)
                added.append(node)

        self._pool = pool = Memory(stack, "puller", BLOCKS * BLOCK_BYTES)
        pulls, figures = ffi.new("HlPullPage *"), ffi.new("HlMoverFigures *")
        terms = pulls, pool.address, pool.file.size, BLOCK_BYTES, figures, PATIENCE
        stack.callback(os.close, doorbell := os.eventfd(0, os.EFD_NONBLOCK))
        self.mover = NotingMover(*terms, wakes_mover=doorbell, wakes_device=None)
        stack.callback(self.mover.close)
        self.sources = Sources(self.mover, KEY, FabricOptions(**options), offer_of(self.NODE))
        stack.callback(self.sources.close)

    def introduce(self, *peers):
        return self.sources.introduce(peers)

    def wait_for(self, *nodes):
        wait_until(lambda: self.mover.sources() == set(nodes), f"the sources {nodes}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()


_REGISTERED = []  # memory must outlive the endpoints that know it


def transfer(endpoint, region, size=64, direction=lib.HL_READ):
    """The first bytes of a region, or the HL_FABRIC_ code of the failure."""
    _REGISTERED.append(memory := ffi.new("uint8_t[]", size))
    local = lib.hl_endpoint_register(endpoint, memory, size)
    batch = lib.hl_endpoint_post(endpoint, [(direction, local, 0, region, 0, size)], 1)
    outcome = lib.hl_endpoint_complete(endpoint, batch, round(1000 * PATIENCE))
    return bytes(memory) if outcome > 0 else outcome
