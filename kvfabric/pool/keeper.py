"""Answers a pool's introductions and fetches, and adopts the model of the first engine."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from zmq import ZMQError

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.fabric_options import FabricOptions
from ...nic.fingerprint import Fingerprint
from ...nic.hellos import MOST_PEERS
from ...nic.holdings import Holdings
from ...nic.introductions import describe
from ...nic.kv_offer import KvOffer, Peer
from ..block_names import NAME_BYTES
from .folder import Folder
from .node import Node
from .options import PoolOptions
from .tiers import Tiers

log = logging.getLogger(__name__)

DESCRIBE_SECONDS = 10.0
DESCRIBED_AT_ONCE = 8


class Keeper:
    """The handshake's thread calls `introduce` and `fetch`. All else happens in `loop`."""

    def __init__(
        self,
        options: PoolOptions,
        folder: Folder | None,
        key: ClusterKey,
        fabric: FabricOptions,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._options, self._folder, self._key, self._fabric = options, folder, key, fabric
        self._loop = loop
        self.node: Node | None = None
        self.opening = False  # from when a thread starts to read the store
        self._fingerprint: Fingerprint | None = None  # adopted, or about to be
        self._early_peers: dict[str, Peer] = {}
        self._introduced = asyncio.Event()

    def introduce(self, peers: Sequence[Peer], fingerprint: Fingerprint) -> list[int]:
        if differing := (self._fingerprint or fingerprint).differences(fingerprint):
            raise HostlessError(
                f"This pool holds blocks of a model that differs in {', '.join(differing)}; "
                "start another pool for this one."
            )
        self._loop.call_soon_threadsafe(self._meet, peers, fingerprint)
        return sorted(self.node.mover.sources()) if self.node else []

    def fetch(self, names: bytes) -> "Future[int]":
        return asyncio.run_coroutine_threadsafe(self._fetch(names), self._loop)

    async def run(self, show: Callable[[Holdings], None]) -> None:
        """Until it is cancelled."""
        while (offer := await self._first_offer()) is None:
            self._fingerprint = None  # nobody answered, so it is open to any model again
        self.opening = True
        tiers = await asyncio.to_thread(self._open_tiers, offer)
        self.node = Node(tiers, offer, self._key, self._fabric)
        show(self.node.holdings)
        log.info("Adopted the model of the first engine: %s", tiers)
        self.node.introduce(list(self._early_peers.values()))
        await self.node.run()

    def _meet(self, peers: Sequence[Peer], fingerprint: Fingerprint) -> None:
        if not peers or (self._fingerprint or fingerprint).differences(fingerprint):
            return
        if self.node:
            self.node.introduce(peers)
            return
        self._fingerprint = fingerprint
        self._early_peers.update((peer.address, peer) for peer in peers)
        while len(self._early_peers) > MOST_PEERS:
            del self._early_peers[next(iter(self._early_peers))]
        self._introduced.set()

    async def _fetch(self, names: bytes) -> int:
        if self.node is None:
            return 0
        split = [names[at : at + NAME_BYTES] for at in range(0, len(names), NAME_BYTES)]
        ready = await self.node.tiers.fetches.fetch(split)
        self.node.tiers.turn()
        return ready

    async def _first_offer(self) -> KvOffer | None:
        await self._introduced.wait()
        asked: set[str] = set()
        while rest := [address for address in self._early_peers if address not in asked]:
            asked.update(rest := rest[:DESCRIBED_AT_ONCE])
            questions = [asyncio.create_task(self._describe(address)) for address in rest]
            try:
                for answer in asyncio.as_completed(questions):
                    if offer := await answer:
                        return offer
            finally:
                for question in questions:
                    question.cancel()
        self._early_peers.clear()
        self._introduced.clear()
        return None

    async def _describe(self, address: str) -> KvOffer | None:
        try:
            async with asyncio.timeout(DESCRIBE_SECONDS):
                return await describe(Address.parse(address), self._key, self._fingerprint)
        except (OSError, ValueError, ZMQError, HostlessError) as error:
            log.warning("Cannot reach the engine at %r: %s", address, str(error) or "no answer")
            return None

    def _open_tiers(self, offer: KvOffer) -> Tiers:
        options, folder = self._options, self._folder
        store = folder.store(self._key, offer.fingerprint, offer.block_bytes) if folder else None
        return Tiers(offer.block_bytes, options.memory, store, options.disk_size)
