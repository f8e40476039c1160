"""Work that ends on another thread, brought back to the host's loop."""

import os
import threading
from collections.abc import Callable, Container
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")

MOST_OUTSTANDING = 1024


class Later:
    """A `SocketListener`, so the loop that watches the fabrics runs the callbacks too."""

    def __init__(self) -> None:
        self._doorbell: int | None = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._lock = threading.Lock()
        self._due: list[Callable[[], None]] = []
        self._outstanding = 0

    @property
    def is_full(self) -> bool:
        return self._outstanding >= MOST_OUTSTANDING

    def when_done(self, future: Future[T], callback: Callable[[Future[T]], None]) -> None:
        self._outstanding += 1
        future.add_done_callback(lambda done: self._post(partial(callback, done)))

    def watched(self) -> list[int]:
        return [] if self._doorbell is None else [self._doorbell]

    def handle(self, readable: Container[int]) -> None:
        if self._doorbell is None or self._doorbell not in readable:
            return
        with self._lock:
            os.eventfd_read(self._doorbell)
            due, self._due = self._due, []
        self._outstanding -= len(due)
        for callback in due:
            callback()

    def close(self) -> None:
        with self._lock:
            if self._doorbell is not None:
                os.close(self._doorbell)
            self._doorbell = None

    def _post(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if self._doorbell is not None:
                self._due.append(callback)
                os.eventfd_write(self._doorbell, 1)
