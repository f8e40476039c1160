"""Bounds the choices that are with the engine at once, over all the batches of one `LLM`."""

import asyncio

from ...nic.link import MOST_QUEUED_REQUESTS

LEAST_CHOICES = 512


class Window:
    """Batches take turns, so a small one does not wait for the end of a large one."""

    def __init__(self, running: int) -> None:
        """Twice the `running` that fit a step, so that the device never waits for the next."""
        self._size = min(max(2 * running, LEAST_CHOICES), MOST_QUEUED_REQUESTS)
        self._inside = 0
        self._turn = asyncio.Lock()
        self._room = asyncio.Event()

    async def enter(self, choices: int) -> None:
        async with self._turn:
            while self._inside and self._inside + choices > self._size:
                self._room.clear()
                await self._room.wait()
            self._inside += choices

    def leave(self, choices: int) -> None:
        self._inside -= choices
        self._room.set()
