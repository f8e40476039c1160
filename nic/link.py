"""A frontend's link to one engine. It outlives any one connection."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any

from ..errors import HostlessError
from ..ringbuf.encoding import BlockNamer
from ..ringbuf.flight import Listener
from ..ringbuf.progress import Progress
from ..ringbuf.records import Request
from ..ringbuf.ring_use import RingUse
from ..ringbuf.status import Status
from . import verbs
from .address import Address
from .back_off import BackOff
from .cluster_key import ClusterKey
from .dial import Dialled
from .engine_dialler import EngineDialler
from .engine_info import EngineInfo
from .fabric_options import FABRICS, FabricOptions
from .fingerprint import Fingerprint
from .handshake import RefusedError
from .session import Session
from .ticket import NO_MASKS, LinkDown, MasksUnsupported, QueueFull, Ticket
from .usage import Usage, totals, usage_of

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 3.0
FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 5.0
# Between tries of a better fabric, while a worse one serves.
FIRST_UPGRADE_SECONDS = 2.0
LONGEST_UPGRADE_SECONDS = 60.0
# A slot that was just given up is free only after the host's next sweep and the device's next step.
OPENING_RETRIES = 5
MOST_QUEUED_REQUESTS = 4096


class EngineLink:
    """For use on one event loop. `open` it first."""

    engine: EngineInfo
    _session: Session  # that takes new requests

    def __init__(
        self,
        address: Address,
        key: ClusterKey,
        naming: Callable[[ClusterKey, Fingerprint], BlockNamer],
        device_timeout: float,
        options: FabricOptions | None = None,
        *,
        on_answer: Callable[[EngineInfo | None], None] = lambda _: None,
        on_trouble: Callable[[], None] = lambda: None,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_answer` hears of each connection, or None for a refusal. `on_trouble` is called
        when the engine comes to be `draining` or `cut_off`. `on_change` is called at each
        connection and change of `problem`, `quiet` or `full`, before anyone else can see it.
        """
        self._on_answer = on_answer
        self._on_trouble = on_trouble
        self._on_change = on_change
        self._state: object = None  # as `on_change` last heard of it
        self._address = address
        self._key = key
        self._dialler = EngineDialler(address, key, on_refusal=lambda: on_answer(None))
        self._naming = naming
        self._device_timeout = device_timeout
        self._options = options or FabricOptions()
        self._sessions: list[Session] = []  # that are not yet counted in `_past_usage`
        self._past_usage: dict[str, Usage] = {}
        self._back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        self._connected_at = 0.0
        self._known_fabrics: set[str] = set()
        self._chores: set[asyncio.Task[None]] = set()

    async def open(self, timeout: float | None) -> None:
        """Waits up to `timeout` seconds for the engine to be there."""
        if self._options.insists_on_rdma:
            await asyncio.to_thread(verbs.check_port, self._options, None)
        notice = asyncio.get_running_loop().call_later(
            PATIENCE_SECONDS, log.info, "Waiting for the engine at %s", self._address
        )
        try:
            async with asyncio.timeout(timeout):
                self._adopt(await self._dial_first(), "Connected")
        except TimeoutError:
            raise nobody_answered([self._address], timeout or 0) from None
        finally:
            notice.cancel()

    def expect(self, fingerprint: Fingerprint) -> None:
        """From now on it serves this model alone. Without this, that is the first one it meets."""
        self._dialler.expected = fingerprint
        if self._sessions and (refusal := self._dialler.another_model(self.engine)):
            self._session.lose(refusal)

    def submit(
        self,
        request: Request,
        listener: Listener,
        progress: Progress | None = None,
        names: bytes | None = None,
    ) -> Ticket:
        """Never blocks. The listener is called from the event loop, and never from in here."""
        if problem := self.problem():
            raise LinkDown(problem)
        if request.masked and not self.takes_masks:
            raise MasksUnsupported(NO_MASKS)
        if self.full:
            raise queue_full()
        flight = self._session.submit(request, listener, progress, names)
        return Ticket(self._address, self._session, flight)

    @property
    def full(self) -> bool:
        return self._session.backlog >= MOST_QUEUED_REQUESTS

    @property
    def takes_masks(self) -> bool:
        return self._session.shape.mask_slots > 0

    @property
    def quiet(self) -> bool:
        """Its status page has stood still for a while: a long step, or the start of a hang."""
        return self._session.quiet

    @property
    def cut_off(self) -> bool:
        """Nothing has come back over the fabric for a while, up to now or to the link's loss."""
        return self._session.cut_off

    @property
    def draining(self) -> bool:
        """The engine takes no new request, but goes on with those that it has."""
        return self._session.draining

    def problem(self) -> str | None:
        """Why the engine cannot serve, or None if it can."""
        return self._session.problem

    def status(self) -> Status | None:
        """None while the link is down, or the page half-written."""
        return None if self._session.ended else self._session.status()

    def usage(self) -> dict[str, Usage]:
        """For each fabric, over all connections so far."""
        return totals([self._past_usage, *map(usage_of, self._sessions)])

    def ring_use(self) -> list[RingUse]:
        """For each connection that is open."""
        return [session.ring_use() for session in self._sessions if not session.ended]

    async def close(self) -> None:
        for session in self._sessions:
            session.end("The frontend is shutting down.")
        self._cancel_chores()
        if self._chores:
            await asyncio.wait(self._chores)

    async def _dial_first(self) -> Dialled:
        back_off, failures = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS), 0
        while True:
            try:
                if dialled := await self._dialler.dial(self._options):
                    return dialled
            except HostlessError as error:
                if isinstance(error, RefusedError) or failures == OPENING_RETRIES:
                    raise
                await back_off.pause()
                failures += 1

    def _adopt(self, dialled: Dialled, verb: str) -> None:
        ended = [session for session in self._sessions if session.ended]
        self._past_usage = totals([self._past_usage, *map(usage_of, ended)])
        self._sessions = [session for session in self._sessions if not session.ended]
        for session in self._sessions:
            session.retire()

        self.engine, self._dialler.expected = dialled.engine, dialled.engine.fingerprint
        namer = self._naming(self._key, dialled.engine.fingerprint)
        self._session = Session(
            dialled.connection,
            namer,
            dialled.engine.scheduling_policy,
            self._device_timeout,
            self._on_lost,
            self._on_trouble,
            self._note_state,
        )
        self._note_state()
        self._sessions.append(self._session)
        self._connected_at = time.monotonic()
        for fabric, cause in dialled.passed_over.items():
            log.warning("Not using %s for now: %s", fabric, cause)
        log.info(
            "%s to the engine at %s by %s", verb, self._address, dialled.connection.description
        )
        # One that has worked before counts too: its device may be gone only while a driver reloads.
        fabric = self._session.fabric
        self._known_fabrics |= {fabric, *dialled.passed_over}
        if better := [f for f in FABRICS[: FABRICS.index(fabric)] if f in self._known_fabrics]:
            self._start(self._upgrade(better))
        self._on_answer(self.engine)

    def _note_state(self) -> None:
        state = self._session, self.problem(), self.quiet, self.full
        if state != self._state:
            self._state = state
            self._on_change()

    def _on_lost(self, cause: str) -> None:
        self._cancel_chores()
        # A link that keeps failing at once is dialled no more often than one that is down.
        if time.monotonic() - self._connected_at > LONGEST_BACK_OFF_SECONDS:
            self._back_off.reset()
        self._start(self._heal(cause))

    async def _heal(self, cause: str) -> None:
        await self._back_off.pause()
        log.warning("%s Reconnecting to %s.", cause, self._address)
        while True:
            try:
                if dialled := await self._dialler.dial(self._options):
                    return self._adopt(dialled, "Reconnected")
            except HostlessError as error:
                if str(error) != self._session.problem:
                    log.warning("%s", error.one_line())
                self._session.problem = str(error)
                await self._back_off.pause()

    async def _upgrade(self, better: Sequence[str]) -> None:
        """So that one failure does not leave the link on a slower fabric for good."""
        back_off = BackOff(FIRST_UPGRADE_SECONDS, LONGEST_UPGRADE_SECONDS)
        while True:
            await back_off.pause()
            for fabric in better:
                options = replace(self._options, fabric=fabric)
                try:
                    if dialled := await self._dialler.dial(options):
                        return self._adopt(dialled, "Connected")
                except HostlessError as error:
                    log.debug("Still not using %s: %s", fabric, error)

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def _cancel_chores(self) -> None:
        for task in self._chores:
            task.cancel()


def queue_full() -> QueueFull:
    return QueueFull(f"{MOST_QUEUED_REQUESTS} requests are waiting already; try again soon.")


def nobody_answered(addresses: Sequence[Address], seconds: float) -> HostlessError:
    return HostlessError(
        f"No engine answered at {' or '.join(map(str, addresses))} within {seconds:g} s; "
        "start `hostless engine` there, or raise --connect-timeout."
    )
