"""A model on its way into the catalog: its fleet connects, and its tokenizer loads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ...errors import HostlessError
from ...nic.back_off import BackOff
from ..fleet.fleet import Fleet
from ..jobs import JobBuilder
from .scouts import Identity

log = logging.getLogger(__name__)

OPENING_SECONDS = 90.0  # enough to try every fabric
FIRST_BACK_OFF_SECONDS = 1.0
LONGEST_BACK_OFF_SECONDS = 30.0


class Opening:
    """It tries until `hand_over` has taken a fleet, or until its task is cancelled."""

    def __init__(
        self,
        identity: Identity,
        new_fleet: Callable[[], Fleet],
        load: Callable[[Fleet], Awaitable[JobBuilder]],
        hand_over: Callable[[Fleet, JobBuilder], bool],
        on_news: Callable[[], None],
    ) -> None:
        self.identity = identity
        self.failure: HostlessError | None = None
        self._new_fleet = new_fleet
        self._load = load
        self._hand_over = hand_over
        self._on_news = on_news
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        while True:
            before = self.failure
            try:
                if await self._try():
                    return
            except HostlessError as error:
                self.failure = error
            except Exception:  # or this task would end unseen, and start-up wait for nothing
                log.exception("Opening a model failed")
                self.failure = HostlessError("The frontend failed: its log has the cause.")
            self._on_news()
            await back_off.pause()  # first, since a start-up that fails by it says so itself
            if self.failure and str(self.failure) != str(before):
                log.warning("A model is not served yet: %s", self.failure.one_line())

    async def _try(self) -> bool:
        fleet, taken = self._new_fleet(), False
        try:
            await fleet.open(OPENING_SECONDS)
            taken = self._hand_over(fleet, await self._load(fleet))
        finally:
            if not taken:
                await fleet.close()
        return taken
