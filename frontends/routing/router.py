"""Decides where each request goes. It has no I/O and no clock, so a simulator can run it."""

from collections.abc import Sequence

import numpy as np

from ...ringbuf.records import BLOCK_TOKENS, KvSource
from .expected import Expected
from .forecast import Forecast
from .nodes import Nodes
from .policies import POLICIES
from .route import Route, reusable_blocks
from .usable import Usable
from .vectors import Integers, Reals

# A prompt that lacks no more than this is short. It is about one step of a GPU and a few of a CPU,
# which disturbs the decodes little, and the way through a prefill engine would cost it a second
# request, a copy, and a place in the queue behind long prompts.
SHORT_TOKENS = 256
# Measured rates are noisy, so forecasts this close to the best are ties.
TIE_SHARE = 0.1
TIE_SECONDS = 0.002


class Router:
    """Tell `nodes` what the nodes publish. Settle every route."""

    def __init__(self, policy: str) -> None:
        if policy not in POLICIES:
            raise ValueError(f"{policy!r} is not a routing policy")
        self.nodes = Nodes()
        self._policy = policy
        self._expected = Expected()
        self._decisions = 0
        self._usable = Usable((), self.nodes)

    def route(
        self, names: bytes, tokens: int, usable: Sequence[int], *, cacheable: bool = True
    ) -> Route:
        if not self._usable.is_still(usable, self.nodes):
            self._usable = Usable(usable, self.nodes)
        prefillers, answerers = self._usable.prefillers, self._usable.answerers
        readable = names if cacheable else b""
        forecast = Forecast(self.nodes, self._expected, readable, tokens, self._usable.flags)
        if cacheable and len(prefillers) and len(answerers):
            engine, prefill = self._pick_pair(forecast, answerers, prefillers)
        else:
            candidates = answerers if len(answerers) else prefillers
            engine, prefill = self._pick(forecast, forecast.seconds, candidates), None
        route = Route(names, tokens, engine, forecast.source(engine), prefill)
        self._commit(route, forecast)
        return route

    def following(self, route: Route, ended: bool) -> KvSource | None:
        """The source with which a disaggregated request is now sent to its decode engine."""
        assert route.prefill is not None
        if node := self.nodes.all.get(route.engine):
            node.backlog.send(route)
            self.nodes.count_backlog(route.engine)
        if ended:
            self._release(route, route.prefill)
        prefill = self.nodes.all.get(route.prefill)
        if prefill is None or prefill.offer is None:
            return route.source
        return KvSource(prefill.offer.node, reusable_blocks(route.tokens), follows=not ended)

    def settle(self, route: Route) -> None:
        """It has left the queues. It may be called again."""
        self._expected.remove(route)
        self._release(route, route.engine)
        if route.prefill is not None:
            self._release(route, route.prefill)

    def _pick_pair(
        self, forecast: Forecast, answerers: Integers, prefillers: Integers
    ) -> tuple[int, int | None]:
        nodes = self.nodes
        prefillers = prefillers[nodes.serves[prefillers]]
        wants_help = nodes.decodes & forecast.lacks_more_than(SHORT_TOKENS)
        if not (len(prefillers) and np.count_nonzero(wants_help[answerers])):
            return self._pick(forecast, forecast.seconds, answerers), None
        best = self._soonest(forecast, forecast.seconds, prefillers)
        helped = wants_help & nodes.reached_by[best]
        if np.count_nonzero(helped != wants_help):
            helped = wants_help & nodes.reached_by[prefillers].any(axis=0)
            if np.count_nonzero(helped[answerers]):
                # A decode engine that is cut off from the prefill engines would stall its streams.
                answerers = answerers[(helped == wants_help)[answerers]]
        seconds = np.where(helped, forecast.seconds_behind(best), forecast.seconds)
        engine = self._pick(forecast, seconds, answerers)
        if not helped[engine]:
            return engine, None
        if nodes.reached_by[best, engine]:
            return engine, best
        reached = prefillers[nodes.reached_by[prefillers, engine]]
        return engine, self._soonest(forecast, forecast.seconds, reached)

    def _pick(self, forecast: Forecast, seconds: Reals, engines: Integers) -> int:
        if self._policy == "cache-aware":
            return self._soonest(forecast, seconds, engines)
        if self._policy == "least-loaded":
            return self._least(engines, self.nodes.requests, self.nodes.queued_work)
        return self._least(engines)

    def _soonest(self, forecast: Forecast, seconds: Reals, engines: Integers) -> int:
        seconds = seconds[engines]
        tied = engines[seconds <= seconds[seconds.argmin()] * (1 + TIE_SHARE) + TIE_SECONDS]
        if len(tied) == 1:
            return int(tied[0])
        return self._least(tied, self.nodes.requests, -forecast.known, -self.nodes.free_blocks)

    def _least(self, engines: Integers, *keys: Reals | Integers) -> int:
        """By each key in turn, and then the one that was chosen longest ago."""
        for key in keys:
            if len(engines) == 1:
                break
            values = key[engines]
            engines = engines[values == values[values.argmin()]]
        return int(engines[self.nodes.last_chosen[engines].argmin()])

    def _commit(self, route: Route, forecast: Forecast) -> None:
        nodes, worker = self.nodes, route.worker
        route.known_blocks = int(forecast.known[worker])
        if (supply := forecast.supply(worker)) and nodes.all[supply.node].is_pool:
            route.pool = supply.node
        self._decisions += 1
        self._claim(route, worker, forecast.missing_tokens(worker), sent=True)
        if route.prefill is not None:
            route.prefill_source = forecast.source(worker)
            last_tokens = route.tokens - reusable_blocks(route.tokens) * BLOCK_TOKENS
            self._claim(route, route.engine, last_tokens, sent=False)
        self._expected.add(
            route, int(forecast.covered[worker]), float(forecast.queue_seconds[worker])
        )

    def _claim(self, route: Route, engine: int, tokens: int, *, sent: bool) -> None:
        backlog = self.nodes.all[engine].backlog
        backlog.promise(route, tokens)
        if sent:
            backlog.send(route)
        self.nodes.count_backlog(engine)
        self.nodes.last_chosen[engine] = self._decisions

    def _release(self, route: Route, engine: int) -> None:
        if node := self.nodes.all.get(engine):
            node.backlog.settle(route)
            self.nodes.count_backlog(engine)
