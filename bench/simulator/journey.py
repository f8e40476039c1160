"""One request's way, as in `frontends/fleet/journey.py`: route, fetch, prefill leg, decode leg."""

from collections.abc import Callable
from dataclasses import dataclass

from ...frontends.routing.route import reusable_blocks
from ...kvfabric.block_names import NAME_BYTES
from ...ringbuf.records import BLOCK_TOKENS, End, Final, KvSource, Request, Sampling, Token
from ..traces import TracedRequest
from .frontend import Frontend

FETCH_SECONDS = 0.002  # assumed, for blocks that are in the pool's memory


@dataclass(slots=True)
class Outcome:
    """Times are by the virtual clock."""

    request: TracedRequest
    arrived_at: float
    refusal: str | None = None
    first_token_at: float | None = None
    ended_at: float | None = None
    reused_tokens: int = 0  # of its prompt, that no engine computed for it
    peer_tokens: int = 0  # of those
    pool_tokens: int = 0


class Journey:
    """The listener of the leg that answers. That hears of its first token, and of no other."""

    def __init__(
        self,
        frontend: Frontend,
        outcome: Outcome,
        names: bytes,
        usable: list[int],
        on_change: Callable[[Outcome], None],
    ) -> None:
        self._frontend, self._world, self._router = frontend, frontend.world, frontend.router
        self._outcome, self._on_change = outcome, on_change
        self._cancel_prefill: Callable[[], None] | None = None
        self._following = False
        frontend.look()
        self._route = route = self._router.route(names, outcome.request.prompt_tokens, usable)
        self._most_reused = route.tokens
        frontend.pulling[route.worker].append(self._claim_pull)
        if route.needs_fetch:
            self._world.call_at(self._world.now + FETCH_SECONDS, self._fetch)
        else:
            self._set_out()

    def on_token(self, token: Token) -> None:
        outcome, route = self._outcome, self._route
        outcome.first_token_at = self._world.now
        outcome.reused_tokens = min(token.cached_tokens, self._most_reused)
        outcome.pool_tokens = min(outcome.pool_tokens, outcome.reused_tokens)
        outcome.peer_tokens = min(outcome.peer_tokens, outcome.reused_tokens - outcome.pool_tokens)
        if self._cancel_prefill:
            self._cancel_prefill()
        self._router.settle(route)
        self._frontend.pulling[route.worker].remove(self._claim_pull)
        self._on_change(outcome)

    def on_final(self, final: Final) -> None:
        assert final.reason is End.LENGTH, final
        self._outcome.ended_at = self._world.now
        self._on_change(self._outcome)

    def _fetch(self) -> None:
        route, pool = self._route, self._route.pool
        assert pool is not None
        blocks = self._world.fetch(pool, route.names[: reusable_blocks(route.tokens) * NAME_BYTES])
        self._router.nodes.note_fetch(pool, blocks, FETCH_SECONDS, self._world.now)
        route.pool = None
        route.set_worker_source(KvSource(pool + 1, blocks) if blocks > route.known_blocks else None)
        self._set_out()

    def _set_out(self) -> None:
        route = self._route
        if route.prefill is None:
            self._send(route.engine, self._outcome.request.output_tokens, route.source, self)
            return
        source = route.prefill_source
        # The forecast stands in for the count that a cancelled leg does not give.
        self._most_reused = BLOCK_TOKENS * max(route.known_blocks, source.blocks if source else 0)
        self._cancel_prefill = self._send(route.prefill, 0, source, _PrefillLeg(self._prefilled))
        block = min(route.known_blocks, reusable_blocks(route.tokens) - 1)
        name = route.names[block * NAME_BYTES : (block + 1) * NAME_BYTES]
        self._frontend.awaiting[route.prefill].setdefault(name, []).append(self._follow)
        self._world.await_name(route.prefill, name)

    def _prefilled(self, final: Final) -> None:
        self._cancel_prefill, self._most_reused = None, final.cached_tokens
        self._follow()

    def _follow(self) -> None:
        if not self._following:
            self._following = True
            source = self._router.following(self._route, ended=self._cancel_prefill is None)
            self._send(self._route.engine, self._outcome.request.output_tokens, source, self)

    def _send(
        self,
        engine: int,
        max_tokens: int,
        source: KvSource | None,
        listener: "Journey | _PrefillLeg",
    ) -> Callable[[], None]:
        """Returns its cancel. With no model, only the names of a prompt's blocks matter."""
        route, dispatcher = self._route, self._frontend.dispatchers[engine]
        request = Request(
            prompt=bytes(route.tokens),
            max_tokens=max_tokens,
            sampling=Sampling(seed=0),
            source=source,
        )
        flight = dispatcher.submit(request, listener, names=route.names)
        dispatcher.send()
        return lambda: dispatcher.cancel(flight)

    def _claim_pull(self, source: int, first_name: bytes, tokens: int) -> bool:
        """A pull that serves several requests is the oldest one's, and the others hit locally."""
        route = self._route
        own = route.source if route.prefill is None else route.prefill_source
        if own is None or own.node != source or first_name not in route.names:
            return False
        if self._frontend.is_pool(source):
            self._outcome.pool_tokens += tokens
        else:
            self._outcome.peer_tokens += tokens
        return True


@dataclass(frozen=True)
class _PrefillLeg:
    on_end: Callable[[Final], None]

    def on_token(self, token: Token) -> None:
        """None comes."""

    def on_final(self, final: Final) -> None:
        self.on_end(final)
