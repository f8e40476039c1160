"""Engines as a frontend with several of them sees them, with no router in between."""

import asyncio
from contextlib import asynccontextmanager, closing

from msgspec.structs import asdict, replace

from hostless._native import ffi, lib
from hostless.nic.address import Address
from hostless.nic.back_off import BackOff
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.introductions import introduce
from hostless.nic.kv_offer import Peer
from hostless.nic.reading import dial_reader
from hostless.ringbuf.records import BLOCK_TOKENS, KvSource
from hostless.ringbuf.status import Load, Status
from support.links import KEY, PATIENCE, Reply, connected, until


class PeerEngine:
    """Once it is made, only `meet` needs the host, unless the fabric is tcp."""

    def __init__(self, address, link, endpoint):
        self.address, self.link, self.offer = address, link, link.engine.kv
        self._endpoint = endpoint
        self._head, self._status = ffi.new("HlDirectoryHead *"), ffi.new("HlStatus *")
        self._reads = [
            self._read_of(lib.HL_REGION_DIRECTORY, self._head),
            self._read_of(lib.HL_REGION_STATUS, self._status),
        ]

    async def meet(self, source, address=None):
        """Returns once its mover is connected to the source."""
        peer = Peer(source.offer.node, str(address or source.address))
        back_off = BackOff(0.05, 2.0)
        async with asyncio.timeout(PATIENCE):
            while True:
                answer = await introduce(self.address, KEY, [peer], self.offer.fingerprint)
                if peer.node in answer.sources:
                    return
                await back_off.pause()

    def submit(self, request, source=None, *, blocks=None, follows=False):
        if source:
            blocks = blocks or len(request.prompt) // BLOCK_TOKENS
            kv_source = KvSource(source.offer.node, blocks, follows)
            request = replace(request, source=kv_source)
        return Reply(self.link, request)

    def counters(self):
        """Of the status page and the load page, as they are now."""
        page = ffi.new("HlStatus *")
        while True:
            batch = lib.hl_endpoint_post(self._endpoint, self._reads, len(self._reads))
            assert lib.hl_endpoint_complete(self._endpoint, batch, 1000 * PATIENCE) >= batch
            if (load := Load.from_head(self._head)) and lib.hl_copy_status(self._status, page):
                return asdict(load) | asdict(Status.from_native(page))

    @asynccontextmanager
    async def counting(self):
        """Yields a dict that gets the growth of each counter, once the engine holds nothing."""
        before, growth = self.counters(), {}
        yield growth
        await until(self.holds_nothing)
        growth |= {name: value - before[name] for name, value in self.counters().items()}

    def holds_nothing(self):
        now = self.counters()
        held = now["total_blocks"] - now["free_blocks"]
        return held == now["reserved_blocks"] == now["running"] == now["waiting"] == 0

    def _read_of(self, region, page):
        size = ffi.sizeof(page[0])
        return lib.HL_READ, lib.hl_endpoint_register(self._endpoint, page, size), 0, region, 0, size


@asynccontextmanager
async def peer_engine(address, link):
    """`link` is to the engine at `address`."""
    address = Address.parse(str(address))
    with closing(await dial_reader(address, KEY, FabricOptions(), None, blocks=False)) as reading:
        yield PeerEngine(address, link, reading.ports[0][0])


@asynccontextmanager
async def connected_peer(address):
    async with connected(address) as link, peer_engine(address, link) as engine:
        yield engine
