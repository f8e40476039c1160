"""Watches one node's load and block names through a reader. It outlives any one connection."""

import asyncio
import logging
import time
from contextlib import suppress

from ..errors import HostlessError
from ..nic.address import Address
from ..nic.back_off import BackOff
from ..nic.cluster_key import ClusterKey
from ..nic.fabric_options import FabricOptions
from ..nic.fingerprint import Fingerprint
from ..nic.handshake import NotReady
from ..nic.kv_offer import KvOffer
from ..nic.reading import Reading, dial_reader
from ..ringbuf.status import Load, Status
from .name_follower import Listener, NameFollower
from .node_reader import NodeReader

log = logging.getLogger(__name__)

# Each pause between looks is twice the last, up to the node's limit.
HURRIED_SECONDS = 0.002
WORKING_SECONDS = 0.02
IDLE_SECONDS = 0.25
# Long enough for a pause to count as silence, and too short for a stop of this process to.
MOST_COUNTED_SECONDS = 1.0
FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 2.0


class Watcher:
    """For use on one event loop, which it never blocks."""

    def __init__(
        self,
        address: Address,
        key: ClusterKey,
        options: FabricOptions,
        expected: Fingerprint | None,
        listener: Listener,
        *,
        silence_seconds: float = 10.0,
    ) -> None:
        self.address = address
        self.offer: KvOffer | None = None  # None while the node is gone or frozen
        self.status: Status | None = None
        self.load = Load()
        self.shortest_pause = HURRIED_SECONDS  # an owner of many watchers may raise it
        self._key = key
        self._options = options
        self._expected = expected
        self._listener = listener
        self._silence_seconds = silence_seconds
        self._back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        self._backing_off: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._pause = 0.0
        self._looked_at = 0.0
        self._awaiting_look: set[asyncio.Future[None]] = set()
        self._logged_problem: str | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name=f"watch {self.address}")

    async def close(self) -> None:
        """The listener hears nothing more."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self.offer = None
        _release(self._awaiting_look)

    def hurry(self) -> None:
        """Look now, and often for a while."""
        self._pause = 0.0
        self._wake.set()

    def redial(self) -> None:
        """If it waits to dial again, do so now."""
        self._back_off.reset()
        if self._backing_off:
            self._backing_off.cancel()

    async def look(self) -> None:
        """Returns once the listener knows all that the node had published, or the node is down."""
        if self.offer is None:
            return
        done = asyncio.get_running_loop().create_future()
        self._awaiting_look.add(done)
        self.hurry()
        try:
            await done
        finally:
            self._awaiting_look.discard(done)

    async def _run(self) -> None:
        while True:
            try:
                await self._watch(
                    await dial_reader(
                        self.address, self._key, self._options, self._expected, blocks=False
                    )
                )
            except NotReady:
                pass  # a pool is, until it has been introduced
            except TimeoutError:
                self._go_down("it does not answer")
            except HostlessError as error:
                self._go_down(str(error))
            except Exception:
                log.exception("Watching the node at %s failed", self.address)
                self._go_down("see the error above")
            self._backing_off = asyncio.create_task(self._back_off.pause())
            try:
                await asyncio.wait([self._backing_off])
            finally:
                self._backing_off.cancel()

    async def _watch(self, reading: Reading) -> None:
        loop = asyncio.get_running_loop()
        reader = NodeReader(reading, self._silence_seconds)
        hung_up = asyncio.Event()

        def on_hang_up(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            hung_up.set()
            self.hurry()

        try:
            if reading.hang_up is not None:
                loop.add_reader(reading.hang_up, on_hang_up, reading.hang_up)
            await self._follow(reader, reading.offer, hung_up)
        finally:
            if reading.hang_up is not None:
                loop.remove_reader(reading.hang_up)
            reader.close()
        self._go_down("it has stopped")

    async def _follow(self, reader: NodeReader, offer: KvOffer, hung_up: asyncio.Event) -> None:
        """A frozen node keeps its connection, in case it comes back."""
        names: NameFollower | None = None
        heartbeat, silence = -1, 0.0
        while not hung_up.is_set():
            self._wake.clear()
            awaiting = set(self._awaiting_look)
            previous, self._looked_at = self._looked_at, time.monotonic()
            silence += min(self._looked_at - previous, MOST_COUNTED_SECONDS)
            pages = await reader.pages()
            if pages and pages[0].heartbeat != heartbeat:
                heartbeat, silence = pages[0].heartbeat, 0.0
            if silence > self._silence_seconds:
                names = None
                self._go_down(f"its heartbeat has stood still for {self._silence_seconds:g} s")
            elif pages:
                status, load = pages
                moved = self.status is None or status.block_log_head != self.status.block_log_head
                self.offer, self.status, self.load = offer, status, load
                if names is None:
                    self._note_return()
                    names = NameFollower(reader, offer, self._listener, status.block_log_head)
                caught_up = await names.advance(status.block_log_head)
                self._listener.on_look()
                if not caught_up:
                    await asyncio.sleep(HURRIED_SECONDS)
                    continue
                _release(awaiting)
                if moved or status.running or status.waiting:
                    self._pause = min(self._pause, WORKING_SECONDS / 2)
            await self._rest()

    async def _rest(self) -> None:
        self._pause = max(min(2 * self._pause, IDLE_SECONDS), self.shortest_pause)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._pause):
                await self._wake.wait()
        early = self._looked_at + self.shortest_pause - HURRIED_SECONDS - time.monotonic()
        await asyncio.sleep(max(early, 0))

    def _note_return(self) -> None:
        self._back_off.reset()
        if self._logged_problem:
            log.info("Watching the node at %s again", self.address)
        self._logged_problem = None

    def _go_down(self, cause: str) -> None:
        if cause != self._logged_problem:
            log.warning("Cannot watch the node at %s: %s.", self.address, cause.rstrip("."))
            self._logged_problem = cause
        if self.offer is not None:
            self.offer, self.status, self.load = None, None, Load()
            self._listener.on_reset(None)
        _release(self._awaiting_look)


def _release(waiters: set[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
