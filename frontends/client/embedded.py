"""A frontend inside the user's process: its engine, its connection, and the end of both."""

import asyncio
import os
import weakref
from collections.abc import Callable

from ...errors import HostlessError
from ..access.admission import Admission
from ..fleet.fleet import Fleet
from ..jobs import JobBuilder
from ..local_engine import EXIT_SECONDS, LocalEngine
from ..service import Commons, Service
from ..settings import ServerSettings
from ..text_workers import TextWorkers
from .batch import Batch
from .bodies import Bodies
from .loop_thread import LoopThread
from .options import with_keywords_for_flags
from .progress import Counts
from .results import Result
from .window import Window

CONNECT_SECONDS = 60.0

_everyone: "weakref.WeakSet[EmbeddedFrontend]" = weakref.WeakSet()


class EmbeddedFrontend:
    """It owns the engine. Nothing here refers to the `LLM`, so that dropping that closes this."""

    _window: Window

    def __init__(self, engine: LocalEngine) -> None:
        self._engine = engine
        self._inherited = False  # through a fork: the engine and the thread are the parent's
        self._fleet: Fleet | None = None
        self._service: Service | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._thread = LoopThread(self._shut_down)
        _everyone.add(self)

    def open(self, settings: ServerSettings, device_timeout: float, running: int | None) -> None:
        async def connect() -> None:
            address = await self._engine.address()
            self._watcher = asyncio.create_task(self._end_with_the_engine())
            self._fleet = Fleet([address], self._engine.key, device_timeout)
            await self._fleet.open(CONNECT_SECONDS)
            model = self._fleet.model
            names = settings.served_model_name or [model.model_name]
            jobs = JobBuilder(model.text, names, settings.chat_template)
            commons = Commons(TextWorkers(), Admission(settings.max_queued_requests))
            self._service = Service(self._fleet, jobs, commons)
            self._window = Window(running if isinstance(running, int) else 0)

        try:
            self._thread.call(connect)
        except HostlessError as error:
            raise HostlessError(with_keywords_for_flags(str(error))) from None

    def run(self, bodies: Bodies, counts: Counts, tick: Callable[[], None]) -> list[Result]:
        if self._inherited:
            raise HostlessError(
                "This LLM belongs to the process that made it; share it between threads, "
                "or make one in each process."
            )

        async def answer() -> list[Result]:
            assert self._service
            return await Batch(self._service, self._window, bodies, counts).results()

        return self._thread.call(answer, tick)

    def close(self) -> None:
        if not self._inherited:
            self._thread.end("This LLM is closed; make a new one.")
            self._thread.join(3 * EXIT_SECONDS)

    async def _end_with_the_engine(self) -> None:
        cause = with_keywords_for_flags(str(await self._engine.ended()))
        self._thread.end(f"{cause} This LLM has no engine now; make a new one.")

    async def _shut_down(self) -> None:
        try:
            if self._watcher:
                self._watcher.cancel()
                await asyncio.wait([self._watcher])
            if self._service:
                self._service.close()
                self._service.workers.close()
            if self._fleet:
                await self._fleet.close()
        finally:
            self._fleet = self._service = None
            self._engine.close()

    def disown(self) -> None:
        self._inherited = True
        self._engine.disown()


def _after_fork() -> None:
    for frontend in _everyone:
        frontend.disown()


os.register_at_fork(after_in_child=_after_fork)
