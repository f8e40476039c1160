"""A frontend's view of its nodes: it feeds the router, and does the I/O that a route needs."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, NamedTuple

from zmq import ZMQError

from ...errors import HostlessError
from ...kvfabric.block_names import NAME_BYTES
from ...kvfabric.watcher import HURRIED_SECONDS, Watcher
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.fabric_options import FabricOptions
from ...nic.fetcher import Fetcher
from ...nic.fingerprint import Fingerprint
from ...nic.kv_offer import KvOffer
from ...ringbuf.records import KvSource
from ...ringbuf.status import Load, Status
from .introducer import Introducer
from .member import Member
from .route import Route, reusable_blocks
from .router import Router

LONGEST_FETCH_SECONDS = 2.0
LONGEST_REFRESH_SECONDS = 0.25
MOST_LOOKS_PER_SECOND = 2500  # of all watchers together


class NodeView(NamedTuple):
    address: Address
    kind: Literal["engine", "pool"]
    offer: KvOffer | None  # None while it is down
    status: Status | None
    load: Load
    sources: int  # nodes that its mover is connected to


class Cluster:
    """For use on one event loop. `start` gives the engines the first indexes, in order."""

    def __init__(
        self,
        engines: Sequence[Address],
        pools: Sequence[Address],
        key: ClusterKey,
        options: FabricOptions,
        fingerprint: Fingerprint,
        policy: str,
        *,
        silence_seconds: float = 10.0,
    ) -> None:
        self._first_nodes = [(a, False) for a in engines] + [(a, True) for a in pools]
        self._key = key
        self._options = options
        self._fingerprint = fingerprint
        self._silence_seconds = silence_seconds
        self._router = Router(policy)
        self._introducer = Introducer(key, fingerprint, self._on_introduced)
        self._members: dict[int, Member] = {}

    def start(self) -> None:
        for address, is_pool in self._first_nodes:
            self.join(address, is_pool=is_pool)

    async def close(self) -> None:
        await asyncio.gather(*(member.close() for member in self._members.values()))
        await self._introducer.close()

    def join(self, address: Address, *, is_pool: bool) -> int:
        nodes = self._router.nodes
        index = nodes.join(is_pool=is_pool)
        watcher_for = partial(
            Watcher,
            address,
            self._key,
            self._options,
            self._fingerprint,
            silence_seconds=self._silence_seconds,
        )
        fetcher = Fetcher(address, self._key) if is_pool else None
        self._members[index] = Member(index, nodes, self._introducer, watcher_for, fetcher)
        self._introducer.join(index, address, is_pool=is_pool)
        self._members[index].watcher.start()
        self._share_looks()
        return index

    async def leave(self, index: int) -> None:
        """A node that joins later may get its index."""
        await self._members[index].close()
        del self._members[index]
        self._introducer.leave(index)
        self._router.nodes.leave(index)
        self._share_looks()

    def route(
        self, names: bytes, tokens: int, usable: Sequence[int], *, cacheable: bool = True
    ) -> Route:
        route = self._router.route(names, tokens, usable, cacheable=cacheable)
        self._hurry(route.worker)
        return route

    @contextmanager
    def without_sources(self, engines: Sequence[int]) -> Iterator[None]:
        """For routes made within it. A link may know of a loss before the watcher does."""
        serves, places = self._router.nodes.serves, list(engines)
        before, serves[places] = serves[places], False
        try:
            yield
        finally:
            serves[places] = before

    async def prepare(self, route: Route) -> None:
        """Has the route's pool fetch the blocks, and fits the source to its answer."""
        index, route.pool = route.pool, None
        if index is None:
            return
        route.set_worker_source(None)
        pool = self._members.get(index)
        if not (pool and pool.fetcher and (offer := pool.watcher.offer)):
            return
        blocks, began = None, time.monotonic()
        wanted = reusable_blocks(route.tokens)
        with suppress(HostlessError, OSError, ZMQError):
            async with asyncio.timeout(LONGEST_FETCH_SECONDS):
                blocks = min(await pool.fetcher.fetch(route.names[: wanted * NAME_BYTES]), wanted)
        now = time.monotonic()
        self._router.nodes.note_fetch(index, blocks, now - began, now)
        if blocks is not None and blocks > route.known_blocks:
            route.set_worker_source(KvSource(offer.node, blocks))

    async def begun(self, route: Route) -> None:
        """Returns once the prefill engine has published a block for this route, or is down."""
        if member := self._members.get(route.worker):
            block = min(route.known_blocks, reusable_blocks(route.tokens) - 1)
            await member.published(route.names[block * NAME_BYTES : (block + 1) * NAME_BYTES])

    def following(self, route: Route, ended: bool) -> KvSource | None:
        self._hurry(route.engine)
        return self._router.following(route, ended)

    def settle(self, route: Route) -> None:
        """Call it at the first token, and again at the end, when the engine has new blocks."""
        self._router.settle(route)
        self._hurry(route.engine)
        self._hurry(route.worker)

    def nodes(self) -> list[NodeView]:
        return [self.view(index) for index in self._members]

    async def refresh(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_REFRESH_SECONDS):
                await asyncio.gather(*(member.watcher.look() for member in self._members.values()))

    def offer(self, index: int) -> KvOffer | None:
        """None unless its status page is alive."""
        return self._members[index].watcher.offer

    def view(self, index: int) -> NodeView:
        nodes, watcher = self._router.nodes, self._members[index].watcher
        kind: Literal["engine", "pool"] = "pool" if nodes.all[index].is_pool else "engine"
        sources = int(nodes.reached_by[:, index].sum())
        return NodeView(watcher.address, kind, watcher.offer, watcher.status, watcher.load, sources)

    def _hurry(self, index: int) -> None:
        if member := self._members.get(index):
            member.watcher.hurry()

    def _share_looks(self) -> None:
        pause = max(len(self._members) / MOST_LOOKS_PER_SECOND, HURRIED_SECONDS)
        for member in self._members.values():
            member.watcher.shortest_pause = pause

    def _on_introduced(self, index: int, node: int | None, sources: list[int]) -> None:
        watcher = self._members[index].watcher
        if watcher.offer is not None:
            self._router.nodes.set_sources(index, sources if node == watcher.offer.node else ())
        elif node is not None:
            watcher.redial()
