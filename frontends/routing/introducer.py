"""Introduces a cluster's nodes to each other, so that their movers are connected ahead of time."""

import asyncio
import ipaddress
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from zmq import ZMQError

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.dial import local_address_towards
from ...nic.fingerprint import Fingerprint
from ...nic.introductions import introduce
from ...nic.kv_offer import KvOffer, Peer

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5.0
# A mover connects after its host has answered, so the host is asked again, ever less often.
FIRST_REPEAT_SECONDS = 0.1
BEAT_SECONDS = 15.0
UNWATCHED_BEAT_SECONDS = 1.0  # a pool that has just started is of no use until it is introduced
# Between the starts of any two. None waits for another's answer.
SPACING_SECONDS = 0.005


@dataclass
class _Guest:
    address: Address
    is_pool: bool
    offer: KvOffer | None = None
    numeric: Address | None = None
    news: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    logged_problem: str | None = None


class Introducer:
    """Each node has a task of its own, so a frozen host delays no other."""

    def __init__(
        self,
        key: ClusterKey,
        fingerprint: Fingerprint,
        on_answer: Callable[[int, int | None, list[int]], None],
    ) -> None:
        """`on_answer` hears a node's index, its id if it has one, and its mover's sources."""
        self._key = key
        self._fingerprint = fingerprint
        self._on_answer = on_answer
        self._guests: dict[int, _Guest] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._spacing = asyncio.Lock()

    def join(self, index: int, address: Address, *, is_pool: bool) -> None:
        self._guests[index] = _Guest(address, is_pool)
        self._restart(index)

    def leave(self, index: int) -> None:
        if task := self._guests.pop(index).task:
            task.cancel()

    def note_offer(self, index: int, offer: KvOffer | None) -> None:
        if offer != self._guests[index].offer:
            self._guests[index].offer = offer
            self._restart(index)

    def ask_again(self, index: int) -> None:
        self._guests[index].news.set()

    async def close(self) -> None:
        for index in list(self._guests):
            self.leave(index)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _restart(self, index: int) -> None:
        guest = self._guests[index]
        if guest.task:
            guest.task.cancel()
        guest.task = guest.numeric = None
        # A pool cannot be watched until it has been introduced.
        if guest.offer or guest.is_pool:
            guest.task = asyncio.create_task(self._attend(index, guest))
            self._tasks.add(guest.task)
            guest.task.add_done_callback(self._tasks.discard)

    async def _attend(self, index: int, guest: _Guest) -> None:
        pause = FIRST_REPEAT_SECONDS
        while True:
            try:
                complete = await self._introduce(index, guest)
                guest.logged_problem = None
            except (HostlessError, OSError, ZMQError) as error:
                complete = False
                self._note_failure(index, guest, error)
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS if complete else pause):
                    await guest.news.wait()
            longest = BEAT_SECONDS if guest.offer else UNWATCHED_BEAT_SECONDS
            pause = FIRST_REPEAT_SECONDS if guest.news.is_set() else min(1.5 * pause, longest)

    async def _introduce(self, index: int, guest: _Guest) -> bool:
        """Returns whether the node's mover is connected to all that it should be."""
        guest.news.clear()
        # A pool that is down may come back at another address under its name.
        if guest.numeric is None or guest.offer is None:
            guest.numeric = await asyncio.to_thread(guest.address.resolve)
            if guest.offer:
                for other in self._guests.values():
                    other.news.set()
        if guest.offer and not guest.offer.pulls:
            guest.news.clear()
            return True
        async with self._spacing:
            await asyncio.sleep(SPACING_SECONDS)
        guest.news.clear()
        peers = self._peers_for(guest, guest.numeric)
        if not peers and guest.offer is None:
            return True
        async with asyncio.timeout(ANSWER_SECONDS):
            answer = await introduce(guest.numeric, self._key, peers, self._fingerprint)
        self._on_answer(index, answer.node, answer.sources)
        return guest.offer is not None and {peer.node for peer in peers} <= set(answer.sources)

    def _peers_for(self, guest: _Guest, place: Address) -> list[Peer]:
        this_machine = this_machine_from(place)
        return [
            Peer(other.offer.node, str(as_seen(other.numeric, this_machine)))
            for other in self._guests.values()
            if other is not guest and not (guest.is_pool and other.is_pool)
            if other.offer and other.offer.serves and other.numeric
        ]

    def _note_failure(self, index: int, guest: _Guest, error: Exception) -> None:
        # A mover is a thread of its host, so it does no better than the host did.
        self._on_answer(index, None, [])
        problem = "its host does not answer" if isinstance(error, TimeoutError) else str(error)
        if problem != guest.logged_problem:
            guest.logged_problem = problem
            log.warning("The node at %s pulls no blocks: %s.", guest.address, problem.rstrip("."))


def this_machine_from(node: Address) -> str | None:
    """The host by which a node, at a numeric address, reaches this machine. None if it is here."""
    if _is_loopback(node.host):
        return None
    host = local_address_towards(node)
    return None if host == node.host else host


def as_seen(peer: Address, this_machine: str | None) -> Address:
    return Address(this_machine, peer.port) if this_machine and _is_loopback(peer.host) else peer


def _is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return address.is_loopback or address.is_unspecified
