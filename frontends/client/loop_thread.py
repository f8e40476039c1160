"""An event loop on a thread of its own, for callers that block and may have a loop already."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from ...errors import HostlessError

TICK_SECONDS = 0.1

Value = TypeVar("Value")


class LoopThread:
    """It runs calls until it is told to `end`. Then it cancels them, awaits `last` and exits."""

    def __init__(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._loop = uvloop.new_event_loop()
        self._calls: set[asyncio.Task[Any]] = set()
        self._ending = asyncio.Event()
        self._why_ended: str | None = None
        self._lock = threading.RLock()  # so that no call is handed over after the end
        # Python waits for other threads before it runs the exit hook that would end this one.
        self._thread = threading.Thread(
            target=self._run, args=[last], name="hostless-frontend", daemon=True
        )
        self._thread.start()

    def call(
        self, work: Callable[[], Coroutine[Any, Any, Value]], tick: Callable[[], None] | None = None
    ) -> Value:
        """Runs `tick` on this thread while it waits. Whatever interrupts it cancels the work."""
        outcome: Future[Value] = Future()
        try:
            with self._lock:
                if self._why_ended is not None:
                    raise HostlessError(self._why_ended)
                self._loop.call_soon_threadsafe(self._start, work, outcome)
            while not wait([outcome], TICK_SECONDS).done:
                if tick:
                    tick()
        finally:
            outcome.cancel()
        return outcome.result()

    def end(self, why: str) -> None:
        """From any thread. Running and later calls raise the first reason that was given."""
        with self._lock:
            if self._why_ended is None:
                self._why_ended = why
                self._loop.call_soon_threadsafe(self._ending.set)

    def join(self, seconds: float) -> None:
        if threading.current_thread() is not self._thread:  # the collector runs on any thread
            self._thread.join(seconds)

    def _run(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def main() -> None:
            await self._ending.wait()
            for task in self._calls:
                task.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
            await last()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(main())

    def _start(
        self, work: Callable[[], Coroutine[Any, Any, Value]], outcome: "Future[Value]"
    ) -> None:
        def report(_: object) -> None:
            self._calls.discard(task)
            error = HostlessError(self._why_ended) if task.cancelled() else task.exception()
            if not outcome.set_running_or_notify_cancel():
                return
            if error is None:
                outcome.set_result(task.result())
            else:
                outcome.set_exception(error)

        def cancel(_: object) -> None:
            if outcome.cancelled():
                with suppress(RuntimeError):  # the loop has closed, and the task with it
                    self._loop.call_soon_threadsafe(task.cancel)

        task = self._loop.create_task(work())
        self._calls.add(task)
        task.add_done_callback(report)
        outcome.add_done_callback(cancel)
