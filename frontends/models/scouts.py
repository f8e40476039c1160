"""Asks a node's host which model it has. Asking takes none of its connection slots."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from zmq import ZMQError

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.dial import GREETING_SECONDS
from ...nic.engine_info import EngineInfo
from ...nic.handshake import NotReady, RefusedError, greet
from ...nic.introductions import describe
from ...nic.link import PATIENCE_SECONDS
from .model import Model

log = logging.getLogger(__name__)

ASK_AGAIN_SECONDS = 2.0

Identity = tuple[str, ...]


class Scout:
    """It asks whenever it is told to, and again and again while it is `in_doubt`."""

    is_pool = False

    def __init__(self, address: Address, key: ClusterKey, on_news: Callable[[], None]) -> None:
        self.address = address
        self.identity: Identity | None = None  # of its model, as last heard
        self.home: Model | None = None  # whose fleet it has joined
        self.listed = True
        self._key = key
        self._on_news = on_news
        self._wanted = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def ask_again(self) -> None:
        self._wanted.set()

    def move_to(self, home: Model | None) -> None:
        if home is not self.home:
            if self.home:
                self.home.fleet.forget(self.address)
            self.home = home
            self.relist(self.listed)
            if self.in_doubt:
                self.ask_again()

    def relist(self, listed: bool) -> None:
        """One that is not listed stays in its fleet until its status page is dead."""
        self.listed = listed
        if self.home and listed:
            self.home.fleet.join(self.address, is_pool=self.is_pool)
        elif self.home:
            self.home.fleet.forget(self.address)

    @property
    def in_doubt(self) -> bool:
        raise NotImplementedError

    async def _ask(self) -> None:
        raise NotImplementedError

    async def _run(self) -> None:
        while True:
            if self.in_doubt or self._wanted.is_set():
                self._wanted.clear()
                await self._ask()
                self._on_news()
                await asyncio.sleep(ASK_AGAIN_SECONDS)
            else:
                await self._wanted.wait()


class EngineScout(Scout):
    name = ""
    answers = False  # the last time that it was asked
    failure: HostlessError | None = None  # other than silence
    _node: int | None = None  # new at each start of the engine

    @property
    def in_doubt(self) -> bool:
        return self.home is None or self.home.identity != self.identity

    def learn(self, engine: EngineInfo) -> None:
        self.name, self.identity = engine.model_name, engine.fingerprint.identity()
        self._node = engine.kv.node if engine.kv else None
        self.answers, self.failure = True, None

    async def _run(self) -> None:
        notice = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._note_the_wait)
        try:
            await super()._run()
        finally:
            notice.cancel()

    async def _ask(self) -> None:
        while True:
            try:
                async with asyncio.timeout(GREETING_SECONDS):
                    if not await self._is_unchanged():
                        self.learn((await greet(self.address, self._key, None)).engine)
                self.answers, self.failure = True, None
                return None
            except TimeoutError:  # at once again, so that an engine joins as soon as it has loaded
                self.answers, self.failure = False, None
                self._on_news()
            except HostlessError as error:
                return self._fail(error)
            except (OSError, ZMQError) as error:
                cause = f"Cannot connect to the engine at {self.address} ({error.strerror})"
                return self._fail(HostlessError(f"{cause}; check `ulimit -n` and `ulimit -v`."))

    async def _is_unchanged(self) -> bool:
        """A welcome holds the whole tokenizer, and this answer is short."""
        with suppress(NotReady, RefusedError):
            if self._node:
                return (await describe(self.address, self._key, None)).node == self._node
        return False

    def _fail(self, error: HostlessError) -> None:
        if self.home is None and str(error) != str(self.failure):  # a fleet logs its own
            log.warning("Not using %s for now: %s", self.address, error.one_line())
        self.answers, self.failure = False, error

    def _note_the_wait(self) -> None:
        if not (self.identity or self.failure):
            log.info("Waiting for the engine at %s", self.address)


class PoolScout(Scout):
    is_pool = True
    contested = False  # there are several models, and a pool that restarts may take any
    asked = False

    @property
    def in_doubt(self) -> bool:
        return self.contested or not self.asked

    async def _ask(self) -> None:
        """Its fleet logs what is wrong with it."""
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                offer = await describe(self.address, self._key, None)
            self.identity = offer.fingerprint.identity()
        except (HostlessError, OSError, ZMQError):  # it is down, or has no model yet
            self.identity = None
        self.asked = True
