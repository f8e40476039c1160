"""The nodes that a frontend has been told of, by its flags and by its membership."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.engine_info import EngineInfo
from ..membership import Node
from .scouts import EngineScout, PoolScout, Scout

Kind = TypeVar("Kind", bound=Scout)


class Nodes:
    """Those of the flags come first, in their order, and then the others by address."""

    def __init__(self, engines: Sequence[Address], pools: Sequence[Address], key: ClusterKey):
        self.engines: dict[Address, EngineScout] = {}
        self.pools: dict[Address, PoolScout] = {}
        self.news = asyncio.Event()
        self.settled = False  # start-up is over
        self._fixed_engines, self._fixed_pools = engines, pools
        self._key = key
        self._dismissed: set[asyncio.Task[None]] = set()
        self.follow(())

    def follow(self, registered: Iterable[Node]) -> None:
        fixed = {*self._fixed_engines, *self._fixed_pools}
        kinds = {node.address: node.kind for node in sorted(registered)}
        engines, pools = list(self._fixed_engines), list(self._fixed_pools)
        for address, kind in kinds.items():
            if address not in fixed:
                (pools if kind == "pool" else engines).append(address)
        self.engines = self._relisted(self.engines, engines, EngineScout)
        self.pools = self._relisted(self.pools, pools, PoolScout)
        self.news.set()

    def on_engine_news(self, address: Address, info: EngineInfo | None) -> None:
        """From a fleet: a connection was made, or with None refused."""
        if engine := self.engines.get(address):
            if info is None:
                engine.ask_again()
            else:
                engine.learn(info)
                self.news.set()

    def drop_departed(self) -> None:
        """A pool's fleet needs nothing more from here. An engine's does, for as long as it runs."""
        for engine in [each for each in self.engines.values() if not each.listed]:
            if engine.home is None or engine.address not in engine.home.fleet.engines:
                self.dismiss(self.engines.pop(engine.address).task)
        for pool in [each for each in self.pools.values() if not each.listed]:
            self.dismiss(self.pools.pop(pool.address).task)

    def dismiss(self, task: asyncio.Task[None]) -> None:
        """Cancels it. `close` waits for its end."""
        task.cancel()
        self._dismissed.add(task)
        task.add_done_callback(self._dismissed.discard)

    async def close(self) -> None:
        for scout in (*self.engines.values(), *self.pools.values()):
            self.dismiss(scout.task)
        if self._dismissed:
            await asyncio.wait(self._dismissed)

    def _relisted(
        self, known: dict[Address, Kind], listed: Sequence[Address], kind: type[Kind]
    ) -> dict[Address, Kind]:
        scouts = {
            address: known.get(address) or kind(address, self._key, self.news.set)
            for address in dict.fromkeys(listed)
        }
        for address, scout in known.items():
            if scout.listed != (address in scouts):
                scout.relist(address in scouts)
        return scouts | known
