"""Keeps a catalog true to a frontend's nodes, from the wait for a first engine to the end."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress

from ...errors import HostlessError
from ...nic.back_off import BackOff
from ...nic.link import PATIENCE_SECONDS, nobody_answered
from ..fleet.roster import GRACE_SECONDS
from ..membership import Membership
from .catalog import Catalog
from .nodes import Nodes
from .usher import NewFleet, Usher

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5  # a fleet does not announce that an engine is down, or dropped
FIRST_BACK_OFF_SECONDS = 1.0
LONGEST_BACK_OFF_SECONDS = 30.0


class Following:
    """`start` it first, and `close` it even if that fails."""

    def __init__(
        self, catalog: Catalog, nodes: Nodes, membership: Membership | None, new_fleet: NewFleet
    ) -> None:
        self._catalog = catalog
        self._nodes = nodes
        self._fixed = membership is None
        self._usher = Usher(catalog, nodes, new_fleet)
        self._tasks = [asyncio.create_task(self._watch(membership))] if membership else []
        self._watch_failure: HostlessError | None = None

    async def start(self, timeout: float) -> None:
        """Returns once a model is served, and those of the engines that answered with its own."""
        catalog, openings = self._catalog, self._usher.openings

        def all_heard() -> bool:
            return all(engine.answers or engine.failure for engine in self._nodes.engines.values())

        def one_answers() -> bool:
            return any(engine.answers for engine in self._nodes.engines.values())

        def all_tried() -> bool:
            self._usher.arrange()
            return all(opening.failure for opening in openings.values())

        clock = asyncio.get_running_loop()
        deadline = clock.time() + timeout
        self._tasks.append(asyncio.create_task(self._note_the_wait()))
        # A list of refusals is final. A membership may yet bring a better engine.
        await self._until(lambda: one_answers() or (self._fixed and all_heard()), timeout)
        if one_answers():
            await self._until(all_heard, GRACE_SECONDS)
            await self._until(all_tried, None)
            if not (self._fixed and openings):
                left = deadline - clock.time()
                await self._until(lambda: all_tried() and bool(catalog.models), left)
        if not catalog.models:
            raise self._why_none(timeout)
        self._nodes.settled = True
        self._usher.arrange()
        self._tasks.append(asyncio.create_task(self._keep_arranging()))

    async def close(self) -> None:
        for task in (*self._tasks, *(opening.task for opening in self._usher.openings.values())):
            self._nodes.dismiss(task)
        await self._nodes.close()

    def _why_none(self, timeout: float) -> HostlessError:
        engines = [engine for engine in self._nodes.engines.values() if engine.listed]
        errors = [opening.failure for opening in self._usher.openings.values()]
        errors += [engine.failure for engine in engines]
        if silent := [e.address for e in engines if not (e.answers or e.failure)]:
            errors.append(nobody_answered(silent, timeout))
        return HostlessError(
            " ".join(dict.fromkeys(str(error) for error in errors if error))
            or f"No engine registered within {timeout:g} s; start `hostless engine` with the "
            "same --etcd, or raise --connect-timeout."
        )

    async def _until(self, condition: Callable[[], bool], seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    if self._watch_failure:
                        raise self._watch_failure
                    await self._news()

    async def _news(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                await self._nodes.news.wait()
        self._nodes.news.clear()

    async def _keep_arranging(self) -> None:
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        while True:
            await self._news()
            try:
                self._usher.arrange()
            except Exception:  # or no engine would ever join again
                log.exception("Following the engines failed")
                await back_off.pause()

    async def _note_the_wait(self) -> None:
        await asyncio.sleep(PATIENCE_SECONDS)
        if not (self._nodes.settled or self._nodes.engines):
            log.info("Waiting for an engine to register")

    async def _watch(self, membership: Membership) -> None:
        """The last known nodes stay while it is broken."""
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        while True:
            try:
                async with aclosing(membership.watch()) as changes:
                    async for registered in changes:
                        self._watch_failure = None
                        self._nodes.follow(registered)
            except HostlessError as error:
                if self._nodes.settled and str(error) != str(self._watch_failure):
                    log.warning("Serving with the last known nodes: %s", error.one_line())
                self._watch_failure = error
                self._nodes.news.set()
            except Exception:
                log.exception("Watching the membership failed")
            await back_off.pause()
