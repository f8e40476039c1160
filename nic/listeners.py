"""What an engine and a pool each do for a frontend."""

from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future
from typing import Protocol

import msgspec

from ..ringbuf.slot_shape import SlotShape
from .engine_fabrics import EngineFabrics
from .engine_info import EngineInfo
from .fabric import Slots
from .fingerprint import Fingerprint
from .handshake import RefusedError, Reply
from .hellos import NAME_BYTES, Fetch, Fetched, Hello, Introduced, Remaining, Welcome
from .holdings import Holdings
from .introductions import Introductions
from .kv_offer import Peer
from .loans import SWEEP_SECONDS, Loans, SlotFiles
from .node_listeners import NodeListeners


class Listeners(NodeListeners):
    """An engine's: it also lends its slots out."""

    def __init__(
        self,
        fabrics: EngineFabrics,
        slots: Slots,
        engine: EngineInfo,
        shape: SlotShape,
        holdings: Holdings | None = None,
        introductions: Introductions | None = None,
        remaining: Callable[[], Remaining] = lambda: Remaining(0, 0),
    ) -> None:
        super().__init__(fabrics)
        self.loans = Loans(slots)
        self.drain_wanted = False
        self._introductions = introductions
        self._remaining = remaining
        if holdings:
            self.show(holdings)
            engine = msgspec.structs.replace(engine, kv=holdings.offer)
        # Only now, because it seals the status region, which `show` maps.
        self._files = SlotFiles(slots) if fabrics.options.allows("shm") else None
        offers = self._open_to(self.loans, self._files)
        self.welcome = Welcome(engine=engine, slot=shape, **msgspec.structs.asdict(offers))

    @property
    def fingerprint(self) -> Fingerprint:
        return self.welcome.engine.fingerprint

    def longest_wait(self) -> float | None:
        return SWEEP_SECONDS if self.loans else super().longest_wait()

    def handle(self, readable: Container[int]) -> None:
        self.loans.sweep()
        super().handle(readable)

    def withdraw(self, epoch: int) -> None:
        self.loans.revoke(epoch)
        super().withdraw(epoch)

    def close(self) -> None:
        self.loans.close()
        super().close()
        if self._files:
            self._files.close()

    def _answer_frontend(self, hello: Hello, reply: Reply) -> None:
        if hello.fetch:
            raise RefusedError("it is an engine, not a pool; name it with --engine")
        if hello.drain:
            self.drain_wanted |= hello.drain == "begin"
            reply(self._remaining())
        elif hello.introduce is None:
            reply(self.welcome)
        else:
            sources = self._introductions.introduce(hello.introduce) if self._introductions else []
            reply(Introduced(self.node, sources))


class Keeper(Protocol):
    """A pool, as its listeners see it. Both calls return at once."""

    def introduce(self, peers: Sequence[Peer], fingerprint: Fingerprint) -> list[int]:
        """As `Introductions.introduce`. Until it shows holdings, the keeper judges the model."""

    def fetch(self, names: bytes) -> Future[int]:
        """How many of the leading names can be read, once they can."""


class PoolListeners(NodeListeners):
    """A pool's: it has no slots, and no holdings to `show` until it has adopted a model."""

    def __init__(self, fabrics: EngineFabrics, keeper: Keeper) -> None:
        super().__init__(fabrics)
        self._keeper = keeper

    def _answer_frontend(self, hello: Hello, reply: Reply) -> None:
        if hello.fetch:
            self._fetch(hello.fetch, reply)
        elif hello.introduce is not None and hello.expected:
            sources = self._keeper.introduce(hello.introduce, hello.expected)
            reply(Introduced(self.node, sources))
        elif hello.drain:
            raise RefusedError("it is a pool, which has no requests to move; send it SIGTERM")
        else:
            raise RefusedError("it is a pool, not an engine; name it with --pool")

    def _fetch(self, fetch: Fetch, reply: Reply) -> None:
        def report(done: Future[int]) -> None:
            failed = done.cancelled() or done.exception() is not None
            reply(Fetched(fetch.call, 0 if failed else done.result()))

        names = fetch.names[: len(fetch.names) // NAME_BYTES * NAME_BYTES]
        if self.node is None or self._later.is_full or not names:
            reply(Fetched(fetch.call, 0))
        else:
            self._later.when_done(self._keeper.fetch(names), report)
