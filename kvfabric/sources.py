"""Keeps a node's mover connected to the peers that frontends have introduced to it."""

import asyncio
import logging
import threading
from collections.abc import Sequence

from ..nic.address import Address
from ..nic.cluster_key import ClusterKey
from ..nic.fabric import GpuRange
from ..nic.fabric_options import FabricOptions
from ..nic.hellos import MOST_PEERS
from ..nic.kv_offer import KvOffer, Peer
from .mover import Mover
from .source_link import Destination, SourceLink

log = logging.getLogger(__name__)

# A mover does not announce that one of its connections has failed.
LOOK_SECONDS = 0.5


class Sources:
    """The `Introductions` of a host. Its own thread dials, so the host's loop never waits."""

    def __init__(
        self,
        mover: Mover,
        key: ClusterKey,
        options: FabricOptions,
        offer: KvOffer,
        into: GpuRange | None = None,
    ) -> None:
        self._destination = Destination(mover, key, options, offer, into)
        self._links: dict[Address, tuple[SourceLink, asyncio.Task[None]]] = {}
        self._complaints: set[str] = set()
        self._closed = False
        self._stopping = asyncio.Event()
        self._has_links = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="hostless-sources", daemon=True)
        self._thread.start()

    def introduce(self, peers: Sequence[Peer]) -> list[int]:
        if self._closed:
            return []
        self._loop.call_soon_threadsafe(self._meet, peers)
        return sorted(self._destination.mover.sources())

    def close(self) -> None:
        """Takes every source from the mover, so it comes before the mover's own `close`."""
        if not self._closed:
            self._closed = True
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())  # and then it cancels each link, and waits for it

    async def _serve(self) -> None:
        looking = asyncio.create_task(self._look_for_failures())
        await self._stopping.wait()
        looking.cancel()

    async def _look_for_failures(self) -> None:
        while await self._has_links.wait():
            await asyncio.sleep(LOOK_SECONDS)
            working = self._destination.mover.sources()
            for node, link in self._destination.connected.items():
                if node not in working:
                    link.lose("its connection failed.")

    def _meet(self, peers: Sequence[Peer]) -> None:
        for peer in peers:
            if self._stopping.is_set() or peer.node == self._destination.offer.node:
                continue
            try:
                address = Address.parse(peer.address)
            except ValueError:
                self._complain("A frontend introduced a peer whose address is not HOST:PORT")
                continue
            if address in self._links:
                self._links[address][0].introduce(peer.node)
            elif len(self._links) < MOST_PEERS:
                self._start(address, peer.node)
            else:
                self._complain(f"This node has {MOST_PEERS} peers, and will pull from no more")

    def _start(self, address: Address, node: int) -> None:
        link = SourceLink(address, node, self._destination)
        task = asyncio.create_task(link.keep())
        task.add_done_callback(lambda _: self._forget(address))
        self._links[address] = link, task
        self._has_links.set()

    def _forget(self, address: Address) -> None:
        del self._links[address]
        if not self._links:
            self._has_links.clear()

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            log.warning("%s", text)
