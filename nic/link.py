"""A frontend's link to one engine. It outlives any one connection."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from zmq import ZMQError

from ..errors import HostlessError
from ..ringbuf.dispatcher import Flight, Listener
from ..ringbuf.encoding import BlockNamer
from ..ringbuf.records import Request
from ..ringbuf.status import Status
from . import shm
from .address import Address
from .cluster_key import ClusterKey
from .engine_info import EngineInfo, Fingerprint
from .handshake import RefusedError, greet
from .session import Session

log = logging.getLogger(__name__)

HEARTBEAT_MS = 250
# A hello is lost if its engine dies before it answers, so it is sent again this often.
ATTEMPT_SECONDS = 10.0
PATIENCE_SECONDS = 3.0
FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 5.0
# A slot that was just given up is free only after the device's next step.
OPENING_RETRIES = 4
MOST_QUEUED_REQUESTS = 4096


class LinkDown(HostlessError):  # noqa: N818
    """The engine cannot take requests now."""


class QueueFull(HostlessError):  # noqa: N818
    """Too many requests wait for the engine already."""


@dataclass(frozen=True, slots=True)
class Ticket:
    _session: Session
    _flight: Flight

    def cancel(self) -> None:
        """After this the listener hears nothing more. It may be called at any time, and again."""
        self._session.cancel(self._flight)


class EngineLink:
    """For use on one event loop. `open` it first."""

    engine: EngineInfo
    _session: Session

    def __init__(
        self,
        address: Address,
        key: ClusterKey,
        naming: Callable[[ClusterKey, Fingerprint], BlockNamer],
        device_timeout: float,
    ) -> None:
        self._address = address
        self._key = key
        self._naming = naming
        self._device_timeout = device_timeout
        self._healer: asyncio.Task[None] | None = None

    async def open(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for the engine to be there."""
        notice = asyncio.get_running_loop().call_later(
            PATIENCE_SECONDS, log.info, "Waiting for the engine at %s", self._address
        )
        try:
            async with asyncio.timeout(timeout):
                await self._connect_first()
        except TimeoutError:
            raise HostlessError(
                f"No engine answered at {self._address} within {timeout:g} s; "
                "start `hostless engine` there, or raise --connect-timeout."
            ) from None
        finally:
            notice.cancel()

    def submit(self, request: Request, listener: Listener) -> Ticket:
        """Never blocks. The listener is called from the event loop, and never from in here."""
        if problem := self.problem():
            raise LinkDown(problem)
        if self._session.backlog >= MOST_QUEUED_REQUESTS:
            raise QueueFull(f"{MOST_QUEUED_REQUESTS} requests are waiting already; try again soon.")
        return Ticket(self._session, self._session.submit(request, listener))

    def problem(self) -> str | None:
        """Why the engine cannot serve, or None if it can."""
        return self._session.problem

    def status(self) -> Status | None:
        return self._session.status()

    async def close(self) -> None:
        self._session.end("The frontend is shutting down.")
        if self._healer:
            self._healer.cancel()
            await asyncio.wait([self._healer])

    async def _connect_first(self) -> None:
        failures = 0
        while True:
            try:
                if await self._connect(None):
                    return
            except HostlessError as error:
                if isinstance(error, RefusedError) or failures == OPENING_RETRIES:
                    raise
                await asyncio.sleep(FIRST_BACK_OFF_SECONDS * 2**failures)
                failures += 1

    async def _connect(self, expected: Fingerprint | None) -> bool:
        try:
            async with asyncio.timeout(ATTEMPT_SECONDS):
                welcome = await greet(self._address, self._key, expected)
                connection = await shm.connect(welcome.shm, welcome.slot, HEARTBEAT_MS)
        except TimeoutError:
            return False
        except (OSError, ZMQError) as error:
            raise HostlessError(
                f"Cannot connect to the engine at {self._address} ({error.strerror}); "
                "check `ulimit -n` and `ulimit -v`."
            ) from error
        self.engine = welcome.engine
        namer = self._naming(self._key, welcome.engine.fingerprint)
        self._session = Session(connection, namer, self._device_timeout, self._on_lost)
        return True

    def _on_lost(self, cause: str) -> None:
        self._healer = asyncio.create_task(self._heal(cause))

    async def _heal(self, cause: str) -> None:
        delay = FIRST_BACK_OFF_SECONDS
        await asyncio.sleep(delay)
        log.warning("%s Reconnecting to %s.", cause, self._address)
        while True:
            try:
                if await self._connect(self.engine.fingerprint):
                    log.info("Reconnected to the engine at %s", self._address)
                    return
            except HostlessError as error:
                if str(error) != self._session.problem:
                    log.warning("%s", error)
                self._session.problem = str(error)
                delay = min(2 * delay, LONGEST_BACK_OFF_SECONDS)
                await asyncio.sleep(delay)
