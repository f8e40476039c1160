"""A frontend's engines and pools, as one thing to submit requests to."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from ...errors import HostlessError
from ...kvfabric.block_names import BlockNames
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.engine_info import EngineInfo, Limits
from ...nic.fabric_options import FabricOptions
from ...nic.link import EngineLink
from ...nic.ticket import Ticket
from ...nic.usage import Usage
from ...ringbuf.flight import Listener
from ...ringbuf.records import End, Request
from ...ringbuf.ring_use import RingUse
from .figures import NodeFigures, of_engine
from .journey import Journey
from .lineup import Lineup
from .roster import Roster
from .ways import Tally, Ways

LEAST_SILENCE_SECONDS = 10.0  # after which a node is no longer a source; a pool has no steps
REVIEW_SECONDS = 0.5

FleetTicket = Ticket | Journey  # with `cancel`, `write_mask` and the `engine` that answers


class Fleet:
    """For use on one event loop. `open` it first, and `close` it even if that fails."""

    def __init__(
        self,
        engines: Sequence[Address],
        key: ClusterKey,
        device_timeout: float,
        options: FabricOptions | None = None,
        *,
        pools: Sequence[Address] = (),
        routing: str = "cache-aware",
        grows: bool = False,
        on_news: Callable[[Address, EngineInfo | None], None] = lambda *_: None,
    ) -> None:
        """With `grows`, it takes `join` and `forget`. `on_news` hears what an engine says of
        itself at each connection, or None each time that it refuses one, as for another model.
        """
        self._engines = list(dict.fromkeys(engines))
        self._pools = list(dict.fromkeys(pools))
        for address in self._pools:
            if address in self._engines:
                raise HostlessError(f"{address} is both an --engine and a --pool; it can be one.")
        self._key = key
        self._options = options or FabricOptions()
        self._routing = routing
        self._device_timeout = device_timeout
        self._grows = grows
        self._on_news = on_news
        self._roster = Roster(self._new_link)
        self._lineup: Lineup | None = None
        self._next_review: asyncio.Handle | None = None
        self._ways: Ways | None = None  # a lone engine's requests go straight to its link
        self.tally = Tally()

    async def open(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for a first engine. The rest join whenever they come."""
        for address in self._engines:
            self._roster.add(address)
        await self._roster.gather(timeout)
        if self._grows or len(self._engines) + len(self._pools) > 1:
            from ..routing.cluster import Cluster  # it needs numpy, which is slow to load

            fingerprint = self.model.fingerprint
            cluster = Cluster(
                (),
                (),
                self._key,
                self._options,
                fingerprint,
                self._routing,
                silence_seconds=max(self._device_timeout, LEAST_SILENCE_SECONDS),
            )
            self._ways = Ways(self._roster, cluster, BlockNames(self._key, fingerprint), self.tally)
            self._lineup = Lineup(self._roster, cluster, self._pools)
            self._review()

    def join(self, address: Address, *, is_pool: bool = False) -> None:
        """It is used once it answers. This undoes `forget`, and may be called again."""
        if self._lineup is not None:
            self._lineup.want(address, is_pool=is_pool)
            self._lineup.review()

    def forget(self, address: Address) -> None:
        """It serves for as long as its status page is alive, and then leaves the fleet."""
        if self._lineup is not None:
            self._lineup.forget(address)
            self._review_soon()

    @property
    def model(self) -> EngineInfo:
        """For the name and the text. `limits` are the fleet's."""
        return self._roster.model

    @property
    def engines(self) -> Sequence[Address]:
        """In the order that they were named. One that answers at two addresses is there once."""
        return [member.address for member in self._roster.members]

    @property
    def takes_priorities(self) -> bool:
        """Whether any engine does. The others serve such a request as they do any."""
        joined = (member for member in self._roster.members if member.joined)
        return any(member.link.engine.scheduling_policy == "priority" for member in joined)

    def limits(self) -> Limits:
        """They change when an engine joins, or comes back with others."""
        return self._roster.limits()

    def submit(
        self, request: Request, listener: Listener, beside: Address | None = None
    ) -> FleetTicket:
        """Never blocks, and never calls the listener from in here. Raises LinkDown or QueueFull.

        It goes to the engine `beside`, if that can take it.
        """
        if self._ways is None:
            return self._roster.members[0].link.submit(request, listener)
        return Journey(self._ways, request, listener, beside)

    def problem(self) -> str | None:
        """Why no engine can serve, or None if one can."""
        return self._roster.problem()

    def usage(self) -> dict[str, Usage]:
        """For each fabric, over all connections to engines so far."""
        return self._roster.usage()

    def rings(self) -> list[list[RingUse]]:
        """For each of `engines`, its open connections."""
        return [member.link.ring_use() for member in self._roster.members]

    async def nodes(self) -> list[NodeFigures]:
        """Freshly read."""
        if self._ways is None or (lineup := self._lineup) is None:
            return [of_engine(member) for member in self._roster.members]
        await self._ways.cluster.refresh()
        return lineup.figures()

    async def close(self) -> None:
        """Requests that remain get a final event."""
        lineup, self._lineup = self._lineup, None
        if self._next_review is not None:
            self._next_review.cancel()
        if self._ways is not None and lineup is not None:
            while self._ways.under_way:
                self._ways.under_way.pop().end(End.LINK_LOST, "The frontend is shutting down.")
            await lineup.close()
            await self._ways.cluster.close()
        await self._roster.close()

    def _new_link(self, address: Address, on_change: Callable[[], None]) -> EngineLink:
        return EngineLink(
            address,
            self._key,
            BlockNames,
            self._device_timeout,
            self._options,
            on_answer=partial(self._on_answer, address),
            on_trouble=self._review_soon,
            on_change=on_change,
        )

    def _on_answer(self, address: Address, engine: EngineInfo | None) -> None:
        self._review_soon()
        asyncio.get_running_loop().call_soon(self._on_news, address, engine)

    def _review_soon(self) -> None:
        if self._lineup is not None and self._next_review is not None:
            self._next_review.cancel()
            self._next_review = asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        ways, lineup = self._ways, self._lineup
        assert ways is not None
        assert lineup is not None
        self._next_review = asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review)
        lineup.review()
        ways.move_the_stranded()
