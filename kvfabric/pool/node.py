"""A pool that has adopted a model: its tiers, its mover, and the engines that it follows."""

import asyncio
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from ..._native import ffi
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.fabric_options import FabricOptions
from ...nic.hellos import MOST_PEERS
from ...nic.holdings import Holdings
from ...nic.kv_offer import KvOffer, Peer
from ..mover import Mover
from ..sources import Sources
from ..watcher import Watcher
from .follower import Follower
from .tiers import Tiers

TICK_SECONDS = 0.1
SILENT_SOURCE_SECONDS = 10.0
FORGET_SECONDS = 600.0


class Node:
    def __init__(self, tiers: Tiers, like: KvOffer, key: ClusterKey, fabric: FabricOptions) -> None:
        self.tiers, self._key, self._fabric = tiers, key, fabric
        catalogue, memory, intake = tiers.catalogue, tiers.memory, tiers.intake
        self.offer = KvOffer(
            node=1 + secrets.randbelow(2**32 - 1),
            role="pool",
            fingerprint=like.fingerprint,
            block_bytes=like.block_bytes,
            blocks=catalogue.blocks,
            entries=catalogue.entries,
            serves=True,
            pulls=True,
        )
        self.holdings = Holdings(
            self.offer, catalogue.directory, catalogue.status_region, memory.file
        )
        self.mover = Mover(
            intake.page.native,
            memory.address,
            memory.file.size,
            memory.block_bytes,
            ffi.addressof(catalogue.head, "mover"),
            SILENT_SOURCE_SECONDS,
            wakes_mover=intake.wakes_mover,
            wakes_device=intake.wakes_pool,
        )
        self._sources = Sources(self.mover, key, fabric, self.offer)
        self._followed: dict[Address, tuple[Watcher, Follower]] = {}

    def introduce(self, peers: Sequence[Peer]) -> None:
        self._sources.introduce(peers)
        for peer in peers:
            with suppress(ValueError):
                self._follow(Address.parse(peer.address), peer.node)

    async def run(self) -> None:
        """Until it is cancelled."""
        loop, tiers = asyncio.get_running_loop(), self.tiers
        tiers.start(self.mover.sources)
        loop.add_reader(tiers.intake.wakes_pool, self._on_mover)
        try:
            while True:
                tiers.turn()
                if tiers.spilling and tiers.spilling.done():
                    tiers.spilling.result()
                await self._forget_the_gone()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            loop.remove_reader(tiers.intake.wakes_pool)

    async def close(self) -> None:
        """It pulls no more. What has landed is kept."""
        for watcher, _ in self._followed.values():
            await watcher.close()
        await asyncio.to_thread(self._sources.close)
        await asyncio.to_thread(self.mover.close)

    def _follow(self, address: Address, node: int) -> None:
        if address in self._followed:
            watcher, follower = self._followed[address]
            follower.introduced_at = time.monotonic()
            if watcher.offer is None or watcher.offer.node != node:
                watcher.redial()
        elif node != self.offer.node and len(self._followed) < MOST_PEERS:
            follower = Follower(self.tiers.intake, self.tiers.turn)
            watcher = Watcher(address, self._key, self._fabric, self.offer.fingerprint, follower)
            self._followed[address] = watcher, follower
            watcher.start()

    def _on_mover(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.tiers.intake.wakes_pool)
        self.tiers.turn()

    async def _forget_the_gone(self) -> None:
        for address, (watcher, follower) in list(self._followed.items()):
            if watcher.offer is None and time.monotonic() > follower.introduced_at + FORGET_SECONDS:
                del self._followed[address]
                await watcher.close()
