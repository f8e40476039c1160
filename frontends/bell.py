"""Wakes one waiting task."""

import asyncio


class Bell:
    """Lighter than asyncio.Event, as it is rung for every token. A ring is not remembered."""

    __slots__ = ("_new_waiter", "_waiter")

    def __init__(self) -> None:
        # Finding the running loop costs a system call, so it is done once.
        self._new_waiter = asyncio.get_running_loop().create_future
        self._waiter: asyncio.Future[None] | None = None

    def next_ring(self) -> asyncio.Future[None]:
        self._waiter = self._new_waiter()
        return self._waiter

    def ring(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
