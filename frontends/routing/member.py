"""Passes what one node publishes on to the router, and to the requests that wait for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from ...kvfabric.name_follower import Listener
from ...kvfabric.watcher import Watcher
from ...nic.fetcher import Fetcher
from ...nic.kv_offer import KvOffer
from ...ringbuf.status import BlockChange
from .introducer import Introducer
from .nodes import Nodes

log = logging.getLogger(__name__)


class Member:
    def __init__(
        self,
        index: int,
        nodes: Nodes,
        introducer: Introducer,
        watcher_for: Callable[[Listener], Watcher],
        fetcher: Fetcher | None,
    ) -> None:
        self.watcher = watcher_for(self)
        self.fetcher = fetcher  # a pool's
        self._index = index
        self._nodes = nodes
        self._introducer = introducer
        self._awaited: dict[asyncio.Future[None], bytes] = {}
        self._troubles = 0

    async def close(self) -> None:
        await self.watcher.close()
        self._announce(self._awaited.values())
        if self.fetcher:
            self.fetcher.close()

    async def published(self, name: bytes) -> None:
        """Returns once the engine holds that name, or is down."""
        held = self._nodes.in_engines.depths(name, len(self._nodes))[self._index]
        if held or self.watcher.offer is None:
            return
        done = asyncio.get_running_loop().create_future()
        self._awaited[done] = name
        try:
            await done
        finally:
            del self._awaited[done]

    def on_reset(self, offer: KvOffer | None) -> None:
        is_new = offer != self._nodes.all[self._index].offer
        if self.fetcher and offer and offer.role != "pool" and is_new:
            log.warning("%s is an engine, not a pool; name it with --engine.", self.watcher.address)
        self._nodes.reset(self._index, offer)
        self._introducer.note_offer(self._index, offer)
        if offer is None:
            self._announce(self._awaited.values())
            if self.fetcher:
                self.fetcher.hang_up()

    def on_held(self, names: Sequence[bytes]) -> None:
        self._nodes.hold(self._index, names)
        self._announce(names)

    def on_changes(self, changes: Sequence[BlockChange]) -> None:
        self._nodes.apply(self._index, changes)
        self._announce(change.name for change in changes if change.stored)

    def on_look(self) -> None:
        status, load = self.watcher.status, self.watcher.load
        assert status is not None
        self._nodes.observe(self._index, status, load, time.monotonic())
        troubles = load.failed_connections + load.abandoned_pulls
        if troubles > self._troubles:
            self._introducer.ask_again(self._index)  # its mover may have lost a source
        self._troubles = troubles

    def _announce(self, names: Iterable[bytes]) -> None:
        stored = set(names) if self._awaited else ()
        for done, name in self._awaited.items():
            if name in stored and not done.done():
                done.set_result(None)
