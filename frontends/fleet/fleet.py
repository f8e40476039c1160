"""A frontend's engines and pools, as one thing to submit requests to."""

from collections.abc import Sequence

from ...errors import HostlessError
from ...kvfabric.block_names import BlockNames
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.engine_info import EngineInfo, Limits
from ...nic.fabric_options import FabricOptions
from ...nic.link import EngineLink
from ...nic.ticket import Ticket
from ...nic.usage import Usage, totals
from ...ringbuf.flight import Listener
from ...ringbuf.records import End, Request
from ...ringbuf.ring_use import RingUse
from .figures import NodeFigures, of_engine, of_watched
from .journey import Journey, Tally, Ways
from .roster import Roster

LEAST_SILENCE_SECONDS = 10.0  # after which a node is no longer a source; a pool has no steps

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
    ) -> None:
        self._engines = list(dict.fromkeys(engines))
        self._pools = list(dict.fromkeys(pools))
        for address in self._pools:
            if address in self._engines:
                raise HostlessError(f"{address} is both an --engine and a --pool; it can be one.")
        self._key = key
        self._options = options or FabricOptions()
        self._routing = routing
        self._device_timeout = device_timeout
        self._roster = Roster(
            lambda address: EngineLink(address, key, BlockNames, device_timeout, options)
        )
        self._ways: Ways | None = None  # a lone engine's requests go straight to its link
        self.tally = Tally()

    async def open(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for a first engine. The rest join whenever they come."""
        for address in self._engines:
            self._roster.add(address)
        await self._roster.gather(timeout)
        if len(self._engines) + len(self._pools) > 1:
            from ..routing.cluster import Cluster  # it needs numpy, which is slow to load

            fingerprint = self.model.fingerprint
            cluster = Cluster(
                self._engines,
                self._pools,
                self._key,
                self._options,
                fingerprint,
                self._routing,
                silence_seconds=max(self._device_timeout, LEAST_SILENCE_SECONDS),
            )
            self._ways = Ways(self._roster, cluster, BlockNames(self._key, fingerprint), self.tally)
            cluster.start()

    @property
    def model(self) -> EngineInfo:
        """For the name and the text. `limits` are the fleet's."""
        return self._roster.model

    @property
    def engines(self) -> Sequence[Address]:
        """In the order that they were named."""
        return self._engines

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
        return totals(member.link.usage() for member in self._roster.members)

    def rings(self) -> list[list[RingUse]]:
        """For each of `engines`, its open connections."""
        return [member.link.ring_use() for member in self._roster.members]

    async def nodes(self) -> list[NodeFigures]:
        """Freshly read."""
        if self._ways is None:
            return [of_engine(member) for member in self._roster.members]
        await self._ways.cluster.refresh()
        members = {member.address: member for member in self._roster.members}
        return [of_watched(view, members.get(view.address)) for view in self._ways.cluster.nodes()]

    async def close(self) -> None:
        """Requests that remain get a final event."""
        if self._ways is not None:
            while self._ways.under_way:
                self._ways.under_way.pop().end(End.LINK_LOST, "The frontend is shutting down.")
            await self._ways.cluster.close()
        await self._roster.close()
