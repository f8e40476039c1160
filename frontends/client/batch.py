"""One call of `generate` or `chat`: checks every prompt, then feeds them through the window."""

import asyncio
import time

from ...errors import HostlessError
from ..api_error import ApiError
from ..jobs import Job
from ..run import Run
from ..service import Service
from .bodies import Bodies
from .options import with_keywords_for_flags
from .outputs import result_of
from .progress import Counts
from .results import Result
from .window import Window

TRIES = 3  # of a prompt whose connection to the engine is lost
HEALING_SECONDS = 10.0
_LOOK_SECONDS = 0.1


class Batch:
    def __init__(self, service: Service, window: Window, bodies: Bodies, counts: Counts) -> None:
        self._service = service
        self._window = window
        self._bodies = bodies
        self._counts = counts
        self._results: dict[int, Result] = {}

    async def results(self) -> list[Result]:
        """The first failure cancels the rest."""
        indices = range(len(self._bodies.inputs))
        jobs = {index: await self._check(index) for index in indices}
        # Priorities order only what is inside the window.
        urgent_first = sorted(indices, key=lambda index: jobs[index].prompts[0].request.priority)
        try:
            async with asyncio.TaskGroup() as running:
                for index in urgent_first:
                    await self._start(running, index, jobs.pop(index))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [self._results[index] for index in indices]

    async def _check(self, index: int) -> Job:
        await asyncio.sleep(0)  # other batches go on meanwhile, and this one can be cancelled
        build = self._service.chat if self._bodies.chat else self._service.completion
        try:
            job = await build(self._bodies.body(index))
        except ApiError as error:
            raise self._failure(index, error) from None
        self._counts.checked += 1
        return job

    async def _start(self, running: asyncio.TaskGroup, index: int, job: Job) -> None:
        choices = job.n
        await self._window.enter(choices)
        task = running.create_task(self._answer(index, job))
        # A task that is cancelled before it starts would run no `finally`.
        task.add_done_callback(lambda _: self._window.leave(choices))

    async def _answer(self, index: int, job: Job) -> None:
        try:
            run = await self._run(job)
        except ApiError as error:
            raise self._failure(index, error) from None
        result = result_of(run, self._service.vocabulary, self._bodies.inputs[index])
        self._results[index] = result
        self._counts.done += 1
        self._counts.tokens += result.usage.completion_tokens

    async def _run(self, job: Job, tries: int = TRIES) -> Run:
        """The device drops a frontend that was stopped, as by Ctrl-Z, and the link dials again.

        The job holds its seed, so it loses only time by starting over.
        """
        try:
            with self._service.start(job) as run:
                await run.begun()
                return run
        except ApiError as error:
            if error.code != "link_lost" or not await self._link_heals() or tries == 1:
                raise
        return await self._run(job, tries - 1)

    async def _link_heals(self) -> bool:
        """If the engine has died, that ends the batch meanwhile, with the better error."""
        deadline = time.monotonic() + HEALING_SECONDS
        while self._service.fleet.problem() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
        return not self._service.fleet.problem()

    def _failure(self, index: int, error: ApiError) -> HostlessError:
        message = with_keywords_for_flags(str(error))
        # A field that all share is wrong for all, unless it is so for this prompt's length.
        shared = error.param in self._bodies.shared and error.code != "context_length_exceeded"
        if len(self._bodies.inputs) == 1 or (shared and index == 0):
            return HostlessError(message)
        return HostlessError(f"{self._bodies.name(index)}: {message}")
