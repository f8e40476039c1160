"""One request among several engines: route, fetch, prefill leg, decode leg, and again on a loss."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...nic.address import Address
from ...nic.ticket import LinkDown, QueueFull, Ticket
from ...ringbuf.flight import Listener, tell_final
from ...ringbuf.mask import Mask, mask_bytes
from ...ringbuf.progress import Progress
from ...ringbuf.records import End, Final, KvSource, Request, Token
from .fallback import LOSSES, Fallback
from .prefill_leg import PrefillLeg
from .route_finder import RouteFinder
from .setbacks import Setbacks
from .ways import Ways

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ..routing.route import Route

log = logging.getLogger(__name__)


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
        self._finder = RouteFinder(ways, request)
        self._setbacks = Setbacks()
        # What it holds at present. `_let_go` gives it all up.
        self._route: Route | None = None
        self._queued = False  # its route counts it as waiting for a first token
        self._task: asyncio.Task[None] | None = None
        self._prefill: PrefillLeg | None = None
        self._ticket: Ticket | None = None
        self._fallback: Fallback | None = None  # during a move; it outlasts `_let_go`

        route = self._find_route(with_prefill=True, beside=beside)
        if route.needs_fetch or route.prefill is not None:
            self._begin(self._travel(route))
        else:
            self._send(route.source)
        ways.under_way.add(self)

    def cancel(self) -> None:
        """After this the listener hears nothing more. It may be called at any time, and again."""
        self._ways.under_way.discard(self)
        self._give_up()
        if self._fallback is not None:
            self._fallback.ticket.cancel()
            self._fallback = None

    def move_if_stranded(self) -> None:
        """From an engine that drains or is cut off, if another can take it now."""
        member, ticket, setbacks = self._member, self._ticket, self._setbacks
        if ticket is None or not (member.link.draining or member.link.cut_off):
            return
        if self._can_fall_back():
            self._fall_back()
            return
        setbacks.note_progress(self._progress.events)
        if setbacks.too_many or self._progress.ending(self._request):
            return
        if self._ways.roster.has_refuge(self._request, setbacks.spurned):
            self._ticket = None
            self._let_go()
            self._fallback = Fallback(member, ticket, self._progress, self._fall_back)
            self._progress = self._fallback.departure
            self._begin(self._travel(None))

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
            self._arrive()
        self._listener.on_token(token)

    def on_final(self, final: Final) -> None:
        if final.reason not in LOSSES:
            self._arrive()
            self.cancel()
            self._listener.on_final(final)
        elif ending := self._progress.ending(self._request):
            self.end(ending)
        else:
            self._lose(final)

    def _arrive(self) -> None:
        """An engine has answered, so a move is complete."""
        if self._fallback is not None:
            self._fallback.ticket.cancel()
            self._fallback = None
            self._ways.tally.failovers += 1

    def _fall_back(self) -> None:
        fallback, mask = self._fallback, self._progress.mask
        assert fallback is not None
        self._give_up()
        self._fallback, self._ticket, self._progress = None, fallback.ticket, fallback.progress
        self._member, self.engine = fallback.member, fallback.member.address
        if mask is not self._progress.mask and mask:
            fallback.ticket.write_mask(*mask)
        fallback.give_back(self, lambda: self._ticket is fallback.ticket)

    def _can_fall_back(self) -> bool:
        return self._fallback is not None and not self._fallback.lost

    def _lose(self, final: Final) -> None:
        setbacks = self._setbacks
        self._let_go()
        setbacks.note_progress(self._progress.events)
        setbacks.note_loss(self._member, final)
        if self._can_fall_back():
            setbacks.failovers += 1
            self._fall_back()
            return
        self._fallback = None
        if setbacks.too_many:
            verdict = "The request has lost too many engines to be sent to another."
            self.end(final.reason, self._ways.roster.explain(setbacks.spurned, verdict))
        else:
            # In a task, so that engines that died together are all known to be down.
            self._begin(self._resume())

    async def _resume(self) -> None:
        await self._travel(None)
        self._setbacks.failovers += 1
        self._ways.tally.failovers += 1

    async def _travel(self, route: "Route | None") -> None:
        """Ends with the request on an engine. Without a route, it goes by no prefill engine."""
        cluster = self._ways.cluster
        route = route or self._find_route(with_prefill=False)
        if route.needs_fetch:
            await cluster.prepare(route)
        source, prefilled = route.source, True
        if self._prefiller is not None:
            link, names = self._prefiller.link, self._finder.names
            self._prefill = leg = PrefillLeg(link, self._request, route.prefill_source, names)
            if prefilled := await leg.under_way(cluster.begun(route)):
                source = cluster.following(route, leg.ended)
        member = self._member
        if not prefilled or member.index < 0 or member.problem() or member.link.full:
            # It has been a while, so route anew, to an engine that is usable this instant.
            self._let_go()
            route = self._find_route(with_prefill=False)
            source = route.source
        elif route.prefill is not None:
            self._ways.tally.disaggregated_requests += 1
        self._send(source)

    def _find_route(self, *, with_prefill: bool, beside: Address | None = None) -> "Route":
        seated, spurned = self._ways.roster.seated, self._setbacks.spurned
        route = self._finder.find(self._progress, spurned, with_prefill=with_prefill, beside=beside)
        # An index may pass to another node while the request waits.
        self._member = seated[route.engine]
        self._prefiller = None if route.prefill is None else seated[route.prefill]
        self._route, self.engine, self._queued = route, self._member.address, True
        return route

    def _send(self, source: KvSource | None) -> None:
        if source and source.follows and self._ways.roster.is_quiet(source.node):
            source = replace(source, follows=False)  # more blocks are not worth waiting for
        request, names = replace(self._request, source=source), self._finder.names
        try:
            self._ticket = self._member.link.submit(request, self, self._progress, names)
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
        if isinstance(error, LinkDown | QueueFull) and self._can_fall_back():
            self._setbacks.failovers += 1
            self._fall_back()
        elif isinstance(error, LinkDown | QueueFull):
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

    def _give_up(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None
        self._let_go()

    def _let_go(self) -> None:
        self._settle()
        self._route = None
        if self._ticket is not None:
            self._ticket.cancel()
            self._ticket = None
