"""One request among several engines: route, fetch, prefill leg, decode leg, and again on a loss."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...nic.address import Address
from ...nic.ticket import LinkDown, QueueFull, Ticket
from ...ringbuf.encoding import BlockNamer, given_tokens
from ...ringbuf.flight import Listener, tell_final
from ...ringbuf.mask import Mask, mask_bytes
from ...ringbuf.progress import Progress
from ...ringbuf.records import End, Final, KvSource, Request, Token
from .member import Member
from .prefill_leg import PrefillLeg
from .roster import Roster

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ..routing.cluster import Cluster
    from ..routing.route import Route

log = logging.getLogger(__name__)

# The request itself may be what brings engines down. A token between two losses speaks for it.
MOST_LOSSES_IN_A_ROW = 3
MOST_FAILOVERS = 8


@dataclass
class Tally:
    failovers: int = 0
    disaggregated_requests: int = 0


@dataclass(frozen=True)
class Ways:
    """What the journeys of one fleet share."""

    roster: Roster
    cluster: "Cluster"
    namer: BlockNamer
    tally: Tally
    under_way: set["Journey"] = field(default_factory=set)


class Journey:
    """A ticket to its submitter, and a listener to the link of the engine that answers."""

    engine: Address  # that answers, as far as is known

    def __init__(
        self, ways: Ways, request: Request, listener: Listener, beside: Address | None = None
    ) -> None:
        """Raises LinkDown or QueueFull, and never calls the listener."""
        self._ways = ways
        self._request = request
        self._listener = listener
        self._progress = Progress()
        self._names = b""
        self._names_cover = -1  # generated tokens
        self._failovers = 0
        self._losses = 0  # since the last token, like the next two
        self._spurned: dict[Member, str] = {}
        self._events_at_loss = 0
        # What it holds at present. `_let_go` gives it all up.
        self._route: Route | None = None
        self._queued = False  # its route counts it as waiting for a first token
        self._task: asyncio.Task[None] | None = None
        self._prefill: PrefillLeg | None = None
        self._ticket: Ticket | None = None

        route = self._find_route(with_prefill=True, beside=beside)
        if route.needs_fetch or route.prefill is not None:
            self._begin(self._travel(route))
        else:
            self._send(route.source)
        ways.under_way.add(self)

    def cancel(self) -> None:
        """After this the listener hears nothing more. It may be called at any time, and again."""
        self._ways.under_way.discard(self)
        if self._task is not None:
            self._task.cancel()
            self._task = None
        self._let_go()

    def write_mask(self, position: int, bits: "Buffer") -> None:
        """As a ticket's. The last mask goes with the request to each engine that answers."""
        if self._ticket is not None:
            self._ticket.write_mask(position, bits)
        else:
            size = mask_bytes(self._ways.roster.model.limits.vocab_size)
            self._progress.mask = Mask.copy_of(position, bits, size)

    def end(self, reason: End, detail: str = "") -> None:
        self.cancel()
        tell_final(self._listener, Final(reason, self._progress.cached_tokens or 0, detail))

    def on_token(self, token: Token) -> None:
        if self._queued:
            self._settle()
        self._listener.on_token(token)

    def on_final(self, final: Final) -> None:
        if final.reason not in (End.LINK_LOST, End.DRAINING):
            self.cancel()
            self._listener.on_final(final)
        elif ending := self._progress.ending(self._request):
            self.end(ending)
        else:
            self._fail_over(final)

    def _fail_over(self, final: Final) -> None:
        self._let_go()
        if self._progress.events > self._events_at_loss:
            self._events_at_loss, self._losses = self._progress.events, 0
            self._spurned.clear()
        self._spurned[self._member] = final.detail
        self._losses += final.reason is End.LINK_LOST
        if self._losses >= MOST_LOSSES_IN_A_ROW or self._failovers >= MOST_FAILOVERS:
            verdict = "The request has lost too many engines to be sent to another."
            self.end(final.reason, self._ways.roster.explain(self._spurned, verdict))
        else:
            # In a task, so that engines that died together are all known to be down.
            self._begin(self._resume())

    async def _resume(self) -> None:
        await self._travel(None)
        self._failovers += 1
        self._ways.tally.failovers += 1

    async def _travel(self, route: "Route | None") -> None:
        """Ends with the request on an engine. Without a route, it goes by no prefill engine."""
        cluster = self._ways.cluster
        route = route or self._find_route(with_prefill=False)
        if route.needs_fetch:
            await cluster.prepare(route)
        source, prefilled = route.source, True
        if route.prefill is not None:
            link = self._ways.roster.members[route.prefill].link
            self._prefill = leg = PrefillLeg(link, self._request, route.prefill_source, self._names)
            if prefilled := await leg.under_way(cluster.begun(route)):
                source = cluster.following(route, leg.ended)
        if not prefilled or self._member.problem() or self._member.link.full:
            # It has been a while, so route anew, to an engine that is usable this instant.
            self._let_go()
            route = self._find_route(with_prefill=False)
            source = route.source
        elif route.prefill is not None:
            self._ways.tally.disaggregated_requests += 1
        self._send(source)

    def _find_route(self, *, with_prefill: bool, beside: Address | None = None) -> "Route":
        ways, request, generated = self._ways, self._request, self._progress.generated
        usable = ways.roster.usable(request, self._spurned, with_prefill=with_prefill)
        if beside is not None:
            usable = [at for at in usable if ways.roster.members[at].address == beside] or usable
        if self._names_cover != len(generated):
            tenant = ways.namer.tenant(request.tenant)
            self._names = ways.namer.blocks(tenant, given_tokens(request, generated))
            self._names_cover = len(generated)
        scoring = request.score_prompt and self._progress.scored + 1 < len(request.prompt)
        tokens = len(request.prompt) + len(generated)
        lost = [ways.roster.members.index(member) for member in self._spurned]
        with ways.cluster.without_sources(lost) if lost else nullcontext():
            self._route = ways.cluster.route(self._names, tokens, usable, cacheable=not scoring)
        self._member = ways.roster.members[self._route.engine]
        self.engine, self._queued = self._member.address, True
        return self._route

    def _send(self, source: KvSource | None) -> None:
        if source and source.follows and self._ways.roster.is_quiet(source.node):
            source = replace(source, follows=False)  # more blocks are not worth waiting for
        request = replace(self._request, source=source)
        try:
            self._ticket = self._member.link.submit(request, self, self._progress, self._names)
        except BaseException:
            self._let_go()
            raise

    def _begin(self, stage: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(stage)
        self._task.add_done_callback(self._on_stage_done)

    def _on_stage_done(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if task is not self._task:
            return
        self._task = None
        if isinstance(error, LinkDown | QueueFull):
            self.end(End.LINK_LOST, str(error))
        elif error:
            log.error("A request failed inside the frontend.", exc_info=error)
            self.end(End.CANCELLED, "The frontend failed: its log has the cause.")

    def _settle(self) -> None:
        if self._prefill is not None:
            self._prefill.cancel()
        if self._route is not None:
            self._ways.cluster.settle(self._route)
        self._prefill, self._queued = None, False

    def _let_go(self) -> None:
        self._settle()
        self._route = None
        if self._ticket is not None:
            self._ticket.cancel()
            self._ticket = None
