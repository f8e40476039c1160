"""One engine of a fleet, from before it first answers."""

import asyncio
import logging
from collections.abc import Callable

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.back_off import BackOff
from ...nic.link import FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS, EngineLink
from .limits import context_tokens

log = logging.getLogger(__name__)


class Member:
    """It dials until the engine has joined. From then on the link heals itself."""

    def __init__(
        self, address: Address, link: EngineLink, on_news: Callable[["Member"], None]
    ) -> None:
        """`on_news` hears of its joining, and of each new cause that keeps it out."""
        self.address = address
        self.link = link
        self.index = -1  # in the router, while it has a seat
        self.joined = False  # so `link.engine` is known
        self.failure: HostlessError | None = None  # of the last try to join
        self._on_news = on_news
        self._joining = asyncio.create_task(self._join())

    @property
    def only_prefills(self) -> bool:
        offer = self.link.engine.kv
        return offer is not None and offer.role == "prefill"

    @property
    def node(self) -> int | None:
        """The id of the engine's run that it last reached."""
        offer = self.link.engine.kv if self.joined else None
        return offer.node if offer else None

    @property
    def is_alive(self) -> bool:
        return self.joined and (self.link.draining or not self.link.problem())

    def problem(self) -> str | None:
        """Why it cannot serve, or None if it can."""
        if self.joined:
            return self.link.problem()
        return str(self.failure or "It has not answered yet.")

    def misfit(self, tokens: int) -> str | None:
        context = context_tokens(self.link.engine.limits)
        return f"It has room for {context} tokens, not {tokens}." if tokens > context else None

    async def close(self) -> None:
        self._joining.cancel()
        await asyncio.wait([self._joining])
        await self.link.close()

    async def _join(self) -> None:
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        while True:
            try:
                await self.link.open(None)
            except HostlessError as error:
                self._fail(error)
            except Exception:  # or this task would end unseen, and start-up wait for nothing
                log.exception("Joining the engine at %s failed", self.address)
                self._fail(HostlessError("The frontend failed to connect: its log has the cause."))
            else:
                self.joined, self.failure = True, None
                return self._on_news(self)
            await back_off.pause()

    def _fail(self, error: HostlessError) -> None:
        if str(error) != str(self.failure):
            self.failure = error
            self._on_news(self)
