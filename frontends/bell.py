"""Wakes one waiting task."""

import asyncio
from collections.abc import Callable


class Bell:
    """Lighter than asyncio.Event, as it is rung for every token. A ring is not remembered.

    A `stand_in` answers first, once for all the rings of a turn of the loop. If it returns True,
    it has done what was needed, and the task sleeps on.
    """

    __slots__ = ("_due", "_loop", "_waiter", "stand_in")

    def __init__(self) -> None:
        self.stand_in: Callable[[], bool] | None = None
        self._loop = asyncio.get_running_loop()  # finding it costs a system call
        self._waiter: asyncio.Future[None] | None = None
        self._due = False

    def next_ring(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def ring(self) -> None:
        if self.stand_in is None:
            self._wake()
        elif not self._due:
            self._due = True
            self._loop.call_soon(self._answer)

    def _answer(self) -> None:
        self._due = False
        if self._waiter is None or self._waiter.done():
            return  # the task is awake, and looks for itself
        try:
            if not (self.stand_in and self.stand_in()):
                self._waiter.set_result(None)
        except Exception as error:
            self._waiter.set_exception(error)

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
