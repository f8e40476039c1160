"""Keeps a fleet's roster and its router in step with the nodes that it has been told of."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...nic.address import Address
from .figures import NodeFigures, of_watched
from .member import Member
from .roster import Roster

if TYPE_CHECKING:
    from ..routing.cluster import Cluster

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Place:
    address: Address
    index: int  # in the router
    member: Member | None  # None for a pool


class Lineup:
    """What is wanted takes effect in `review`, which must also be called as nodes live and die."""

    def __init__(self, roster: Roster, cluster: "Cluster", pools: Iterable[Address]) -> None:
        self._roster = roster
        self._cluster = cluster
        self._is_pool = {member.address: False for member in roster.members}  # of those wanted
        self._is_pool |= dict.fromkeys(pools, True)
        self._places = {m.address: self._place(m.address, m) for m in roster.members}
        self._living: dict[int, _Place] = {}  # by the id of the node's present run
        self._other_spellings: dict[Address, int] = {}  # not dialled while that run lives
        self._departures: set[asyncio.Task[None]] = set()

    def want(self, address: Address, *, is_pool: bool) -> None:
        self._is_pool[address] = is_pool

    def forget(self, address: Address) -> None:
        self._is_pool.pop(address, None)

    def review(self) -> None:
        for place in list(self._places.values()):
            wanted = self._is_pool.get(place.address) == (place.member is None)
            if not (wanted or self._is_alive(place)):
                log.info("The node at %s has left", place.address)
                self._remove(place)
        self._merge_spellings()
        for address, is_pool in self._is_pool.items():
            if address not in self._places and address not in self._other_spellings:
                member = None if is_pool else self._roster.add(address)
                self._places[address] = self._place(address, member)

    def figures(self) -> list[NodeFigures]:
        return [
            of_watched(self._cluster.view(place.index), place.member)
            for place in self._places.values()
        ]

    async def close(self) -> None:
        """The roster and the cluster close the nodes that remain."""
        if self._departures:
            await asyncio.wait(self._departures)

    def _place(self, address: Address, member: Member | None) -> _Place:
        index = self._cluster.join(address, is_pool=member is None)
        if member:
            self._roster.seat(member, index)
        return _Place(address, index, member)

    def _remove(self, place: _Place) -> None:
        del self._places[place.address]
        steps = [self._roster.remove(place.member)] if place.member else []
        for step in (*steps, self._cluster.leave(place.index)):
            task = asyncio.create_task(step)
            self._departures.add(task)
            task.add_done_callback(self._departures.discard)

    def _is_alive(self, place: _Place) -> bool:
        """By its status page, whether the link or the watcher reads that."""
        if place.member and place.member.is_alive:
            return True
        offer = self._cluster.offer(place.index)
        return offer is not None and (offer.role == "pool") == (place.member is None)

    def _merge_spellings(self) -> None:
        """Of two places that reach one node, the first to do so stays. It may have requests."""
        runs = {place: run for place in self._places.values() if (run := self._run_at(place))}
        living = {run: place for run, place in self._living.items() if runs.get(place) == run}
        for place, run in runs.items():
            if (first := living.setdefault(run, place)) is not place:
                log.info("%s and %s are one node", first.address, place.address)
                self._other_spellings[place.address] = run
                self._remove(place)
        self._living = living
        self._other_spellings = {
            address: run
            for address, run in self._other_spellings.items()
            if run in living and address in self._is_pool
        }

    def _run_at(self, place: _Place) -> int | None:
        if place.member:
            return place.member.node if place.member.is_alive else None
        offer = self._cluster.offer(place.index)
        return offer.node if offer and offer.role == "pool" else None
