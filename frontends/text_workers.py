"""Keeps long text work off the event loop, where it would stall every stream."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .api_error import ApiError, shutting_down

THREADS = 2
MAX_WAITING_BYTES = 256 << 20
_INLINE_BYTES = 4096  # about a millisecond of tokenizing

Result = TypeVar("Result")


class TextWorkers:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, thread_name_prefix="hostless-text")
        self._waiting_bytes = 0
        self._pending: set[asyncio.Future[Any]] = set()
        self._closed = False

    async def read(self, work: Callable[[bytes], Result], body: bytes) -> Result:
        """Runs `work(body)`, on a thread if the body is long."""
        if len(body) <= _INLINE_BYTES:
            return work(body)
        if self._waiting_bytes + len(body) > MAX_WAITING_BYTES:
            raise ApiError(429, "Too many long prompts are waiting to be tokenized: try again.")
        self._waiting_bytes += len(body)
        try:
            return await self.run(lambda: work(body))
        finally:
            self._waiting_bytes -= len(body)

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._closed:
            raise shutting_down()
        result = asyncio.get_running_loop().run_in_executor(self._pool, work)
        self._pending.add(result)
        try:
            return await result
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise shutting_down() from None  # `close` cancelled the work, not its caller
        finally:
            self._pending.remove(result)

    def close(self) -> None:
        """Fails all work that is not done."""
        self._closed = True
        self._pool.shutdown(wait=False)
        for result in self._pending:
            result.cancel()
