"""Counts the requests that a server is working on, so that a shutdown can wait for them."""

import asyncio

from .api_error import shutting_down


class OpenRequests:
    """A context manager, for around all the work on a request."""

    def __init__(self) -> None:
        self.stopping = False
        self._count = 0
        self._idle = asyncio.Event()
        self._idle.set()

    def __enter__(self) -> None:
        if self.stopping:
            raise shutting_down()
        self._count += 1
        self._idle.clear()

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        if not self._count:
            self._idle.set()

    async def drain(self) -> None:
        """Refuses new requests, and returns when the open ones have been answered."""
        self.stopping = True
        await self._idle.wait()
