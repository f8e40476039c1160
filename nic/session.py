"""One connection to an engine, driven by the event loop from its opening to its loss."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from ..ringbuf.channel import ChannelError, Traffic
from ..ringbuf.dispatcher import Dispatcher
from ..ringbuf.encoding import BlockNamer
from ..ringbuf.flight import Flight, Listener
from ..ringbuf.mask import Mask
from ..ringbuf.progress import Progress
from ..ringbuf.records import Request
from ..ringbuf.ring_use import RingUse
from ..ringbuf.status import Status
from .connection import Connection

# Times are counted in ticks and retries, so that a pause of this process is not held against the
# device.
TICK_SECONDS = 0.25
RETRY_SECONDS = 0.002
MOST_RETRIES = 1000
QUIET_TICKS = 4  # more than a step of prompts and the age of a courier's page together
SHUTTING_DOWN = "The engine is shutting down."


class Session:
    def __init__(
        self,
        connection: Connection,
        namer: BlockNamer,
        policy: str | None,
        device_timeout: float,
        on_lost: Callable[[str], None],
        on_trouble: Callable[[], None] = lambda: None,
        on_state: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_trouble` is called when it comes to be `draining` or `cut_off`, and `on_state` as
        soon as `problem`, `quiet` or `backlog` may have changed.
        """
        self._connection = connection
        self._channel = connection.channel
        self._dispatcher = Dispatcher(connection.channel, namer, policy, on_state)
        self._device_timeout = device_timeout
        self._on_lost = on_lost
        self._on_trouble = on_trouble
        self._on_state = on_state
        self._heartbeat = self._reads = 0
        self._silent_ticks = self._ticks_without_reads = 0
        self._retries = 0
        self._retry_timer: asyncio.TimerHandle | None = None
        self._retired = False
        self.shape = connection.channel.shape
        self.fabric = connection.fabric
        self.ended = False
        self._problem: str | None = None

        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connection.doorbell, self._on_doorbell)
        if connection.hang_up is not None:
            self._loop.add_reader(connection.hang_up, self._on_hang_up)
        self._timer = self._loop.call_later(0, self._tick)

    @property
    def problem(self) -> str | None:
        return self._problem

    @problem.setter
    def problem(self, problem: str | None) -> None:
        self._problem = problem
        self._on_state()

    @property
    def backlog(self) -> int:
        return self._dispatcher.backlog

    @property
    def quiet(self) -> bool:
        return self._silent_ticks >= QUIET_TICKS

    @property
    def cut_off(self) -> bool:
        """No read comes back. A long step stops the heartbeat too, but never the reads."""
        return self.quiet and self._ticks_without_reads >= QUIET_TICKS

    @property
    def draining(self) -> bool:
        return self.problem == SHUTTING_DOWN

    def status(self) -> Status | None:
        return self._channel.status()

    def traffic(self) -> Traffic:
        return self._channel.traffic()

    def ring_use(self) -> RingUse:
        return self._dispatcher.use()

    def retire(self) -> None:
        """Another session has taken its place. It ends quietly once its requests have."""
        self._retired = True

    def submit(
        self, request: Request, listener: Listener, progress: Progress | None, names: bytes | None
    ) -> Flight:
        flight = self._dispatcher.submit(request, listener, progress, names)
        self._attempt(self._dispatcher.send)
        return flight

    def cancel(self, flight: Flight) -> None:
        if flight.listener is not None:
            self._attempt(lambda: self._dispatcher.cancel(flight))
            self._attempt(self._dispatcher.send)

    def write_mask(self, flight: Flight, mask: Mask) -> None:
        if flight.listener is not None:
            flight.progress.mask = mask
            self._attempt(lambda: self._dispatcher.send_mask(flight))

    def end(self, cause: str) -> None:
        """Fails the requests that remain, and lets go of the slot."""
        if self.ended:
            return
        self.ended = True
        self.problem = cause
        self._timer.cancel()
        if self._retry_timer:
            self._retry_timer.cancel()
        self._loop.remove_reader(self._connection.doorbell)
        if self._connection.hang_up is not None:
            self._loop.remove_reader(self._connection.hang_up)
        self._dispatcher.fail_all(cause)
        self._connection.close()

    def lose(self, cause: str) -> None:
        """Ends it, and has the link replace it."""
        if not self.ended:
            self.end(cause)
            if not self._retired:
                self._on_lost(cause)

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except ChannelError as error:
            # Later, because the caller may be a listener or a submitter that is not ready to hear.
            self._loop.call_soon(self.lose, f"The connection to the engine failed: {error}.")

    def _on_doorbell(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._connection.doorbell)
        self._attempt(self._pump)

    def _on_hang_up(self) -> None:
        self._attempt(self._pump)  # what the device finished still counts
        self.lose("The engine has stopped.")

    def _pump(self) -> None:
        events, closure, unreadable = self._channel.receive()
        if closure:
            raise ChannelError(closure)
        self._dispatcher.deliver(events)
        self._dispatcher.send()
        if not unreadable:
            self._retries = 0
        elif self._retries >= MOST_RETRIES:
            raise ChannelError("an event stayed unreadable")
        elif self._retry_timer is None:
            self._retry_timer = self._loop.call_later(RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._retry_timer = None
        self._retries += 1
        self._attempt(self._pump)

    def _tick(self) -> None:
        if self._retired and self._dispatcher.idle:
            self.end("A better fabric has taken over.")
            return
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._attempt(self._pump)
        before = self.draining, self.cut_off
        self._attempt(self._judge_health)
        if before != (now := (self.draining, self.cut_off)) and any(now):
            self._on_trouble()

    def _judge_health(self) -> None:
        """From the status page alone. The connection is kept, in case the device comes back."""
        status = self._channel.status()
        before, self._reads = self._reads, self._channel.traffic().reads
        self._ticks_without_reads = self._ticks_without_reads + 1 if self._reads == before else 0
        if status and status.heartbeat != self._heartbeat:
            self._heartbeat, self._silent_ticks = status.heartbeat, 0
            self.problem = SHUTTING_DOWN if status.draining else None
            return
        self._silent_ticks += 1
        self._on_state()
        if self._silent_ticks * TICK_SECONDS > self._device_timeout:
            self.problem = (
                f"The device has not finished a step for {self._device_timeout:g} s; "
                "restart the engine, or raise --device-timeout if steps are that slow."
            )
            self._dispatcher.fail_all(self.problem)
            self._dispatcher.send()
