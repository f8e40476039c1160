"""A prompt on its prefill engine. Nothing depends on it: if it fails, the cache misses."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from ...nic.link import EngineLink
from ...nic.session import TICK_SECONDS
from ...nic.ticket import LinkDown, QueueFull, Ticket
from ...ringbuf.records import End, Final, KvSource, Request, Sampling, Token


class PrefillLeg:
    """A link's listener."""

    def __init__(
        self, link: EngineLink, request: Request, source: KvSource | None, names: bytes
    ) -> None:
        self._link = link
        self._ended: asyncio.Future[End] = asyncio.get_running_loop().create_future()
        self._ticket: Ticket | None = None
        prompt_alone = Request(
            prompt=request.prompt,
            max_tokens=0,
            sampling=Sampling(seed=0),
            tenant=request.tenant,
            account=request.account,
            priority=request.priority,
            source=source,
        )
        try:
            self._ticket = link.submit(prompt_alone, self, names=names)
        except (LinkDown, QueueFull):
            self._ended.set_result(End.LINK_LOST)

    @property
    def ended(self) -> bool:
        return self._ended.done()

    async def under_way(self, begun: Coroutine[Any, Any, None]) -> bool:
        """Waits for `begun` or the leg's end. False if it has failed, or is best not waited for."""
        watching = asyncio.create_task(begun)
        either: list[asyncio.Future[Any]] = [watching, self._ended]
        try:
            while not (watching.done() or self.ended):
                if self._link.quiet or self._link.draining:
                    return False
                await asyncio.wait(
                    either, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
        finally:
            watching.cancel()
        return not self.ended or self._ended.result() is End.LENGTH

    def cancel(self) -> None:
        if self._ticket is not None:
            self._ticket.cancel()
            self._ticket = None

    def on_token(self, token: Token) -> None:
        """None comes."""

    def on_final(self, final: Final) -> None:
        self._ticket = None
        self._ended.set_result(final.reason)
