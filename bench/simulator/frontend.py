"""The real router and dispatchers, tied to the simulated nodes."""

from collections.abc import Callable
from typing import Any

from ..._native import ffi, lib
from ...frontends.routing.cluster import MOST_LOOKS_PER_SECOND
from ...frontends.routing.router import Router
from ...kvfabric.watcher import HURRIED_SECONDS
from ...nic.kv_offer import KvOffer, Role
from ...nic.link import MOST_QUEUED_REQUESTS
from ...ringbuf.dispatcher import Dispatcher
from ...ringbuf.records import End, Final, Token
from .layout import Layout
from .workload import FINGERPRINT, NAMER
from .world import World, WorldChannel


class Frontend:
    """A node has one number in the world and in the router. As a source, its id is one more."""

    def __init__(self, layout: Layout, world: World) -> None:
        self.world = world
        self.router = Router(layout.routing)
        self.dispatchers: list[Dispatcher] = []
        # For each engine, those who wait to hear of a name's publication, and of pulls.
        self.awaiting: list[dict[bytes, list[Callable[[], None]]]] = [{} for _ in layout.engines]
        self.pulling: list[list[Callable[[int, bytes, int], bool]]] = [[] for _ in layout.engines]
        self._layout = layout
        self._offers: list[KvOffer] = []
        self._next_look = 0.0
        for number, engine in enumerate(layout.engines):
            shape = engine.capacity.slot(layout.profile.vocab_size)
            options, capacity = engine.options, engine.capacity
            channel, policy = WorldChannel(world, number, shape), options.scheduling_policy
            self.dispatchers.append(Dispatcher(channel, NAMER, policy, clock=lambda: world.now))
            pulls = capacity.most_reserved_blocks > 0
            self._join(options.role or "both", capacity.blocks, options.shares_blocks, pulls)
        for blocks in layout.pool_blocks:
            self._join("pool", blocks, serves=True, pulls=False)
        for number, offer in enumerate(self._offers):
            others = [other.node for other in self._offers if other.serves and other is not offer]
            self.router.nodes.set_sources(number, others if offer.pulls else ())

    def is_pool(self, source: int) -> bool:
        return self._offers[source - 1].role == "pool"

    def fits(self, tokens: int) -> bool:
        return any(engine.context_tokens >= tokens for engine in self._layout.engines)

    def usable(self, prompt_tokens: int, output_tokens: int) -> list[int]:
        """As a fleet's roster has it, where no engine is ever down."""
        free = [
            (number, engine.options.role == "prefill", engine.context_tokens - prompt_tokens)
            for number, engine in enumerate(self._layout.engines)
            if self.dispatchers[number].backlog < MOST_QUEUED_REQUESTS
        ]
        fit = [(number, prefills) for number, prefills, room in free if room >= output_tokens]
        answering = [number for number, prefills in fit if not prefills]
        if not answering:
            return [number for number, _ in fit]
        return answering + [number for number, prefills, room in free if prefills and room >= 0]

    def look(self) -> None:
        """Before a decision. Watchers look far more often, but only the last look counts."""
        now, nodes = self.world.now, self.router.nodes
        if now < self._next_look:
            return
        self._next_look = now + max(len(self._offers) / MOST_LOOKS_PER_SECOND, HURRIED_SECONDS)
        for number, offer in enumerate(self._offers):
            look = self.world.look(number)
            if look.is_snapshot:
                nodes.reset(number, offer)
            holders = nodes.in_pools if offer.role == "pool" else nodes.in_engines
            if look.removed:
                holders.remove(number, look.removed)
            if look.stored:
                holders.add(number, look.stored)
            nodes.observe(number, look.status, look.load, now)

    def hear(self, news: Any) -> None:
        engine = news.node
        if news.kind == lib.HL_NEWS_PUBLISHED:
            for call in self.awaiting[engine].pop(_name_in(news), ()):
                call()
        elif news.kind == lib.HL_NEWS_PULLED:
            name = _name_in(news)
            any(claims(news.value, name, news.tokens) for claims in self.pulling[engine])
        else:
            event: Token | Final
            if news.kind == lib.HL_NEWS_FINAL:
                event = Final(End(news.value), news.tokens)
            else:
                event = Token(news.value, 0, 0.0, (), news.tokens)
            self.dispatchers[engine].deliver([(news.handle.index, news.handle.generation, event)])
            self.dispatchers[engine].send()

    def _join(self, role: Role, blocks: int, serves: bool, pulls: bool) -> None:
        profile, nodes = self._layout.profile, self.router.nodes
        number = nodes.join(is_pool=role == "pool")
        offer = KvOffer(
            node=number + 1,
            role=role,
            fingerprint=FINGERPRINT,
            block_bytes=profile.block_bytes,
            blocks=blocks,
            entries=blocks,
            serves=serves,
            pulls=pulls,
            attention_parity=profile.attention_parity,
        )
        self._offers.append(offer)
        nodes.reset(number, offer)


def _name_in(news: Any) -> bytes:
    return bytes(ffi.buffer(ffi.addressof(news, "name")))
