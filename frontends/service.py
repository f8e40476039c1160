"""The API without its HTTP: what the routes and the Python client both use."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ..nic.engine_info import Limits
from .access.admission import Admission
from .api_error import shutting_down
from .fleet.fleet import Fleet
from .grammar import Grammars
from .jobs import Job, JobBuilder
from .json_body import parse_body
from .metrics.observer import Observer
from .run import Run
from .settings import ServerSettings
from .text_workers import TextWorkers
from .tokenizing import detokenize, tokenize
from .workers.board import Board

Body = Mapping[str, Any] | bytes  # a request's fields, or their JSON
Result = TypeVar("Result")


class Derived(NamedTuple):
    """Fields that were made from a body, and cost about as much to read as it does."""

    fields: Mapping[str, Any]
    raw: bytes


class Service:
    """For use on one event loop. Its methods raise ApiError for a request that fails."""

    def __init__(
        self,
        fleet: Fleet,
        settings: ServerSettings,
        board: Board | None = None,
        observer: Observer | None = None,
    ) -> None:
        """Raises HostlessError if the settings' chat template is broken."""
        self.fleet = fleet
        self.settings = settings
        self.model_names = [*dict.fromkeys(settings.served_model_name)] or [fleet.model.model_name]
        self._jobs = JobBuilder(fleet.model.text, self.model_names, settings.chat_template)
        self.vocabulary = self._jobs.vocabulary
        self.check_model = self._jobs.check_model
        self.workers = TextWorkers()
        self.stopping = False
        self._grammars = Grammars(self.vocabulary, fleet.limits().vocab_size)
        self._admission = Admission(settings.max_queued_requests, board)
        self._observer = observer or Observer()
        self._running: set[Run] = set()
        self._open_requests = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed = False

    async def chat(self, body: Body | Derived, tenant: str = "") -> Job:
        return await self._job(self._jobs.chat, body, tenant)

    async def completion(self, body: Body, tenant: str = "") -> Job:
        return await self._job(self._jobs.completion, body, tenant)

    async def tokenize(self, body: Body) -> bytes:
        """The answer's JSON."""
        limits = self.fleet.limits()
        return await self.read(body, lambda fields: tokenize(self._jobs, fields, limits))

    async def detokenize(self, body: Body) -> bytes:
        """The answer's JSON."""
        limits = self.fleet.limits()
        return await self.read(body, lambda fields: detokenize(self._jobs, fields, limits))

    async def read(
        self, body: Body | Derived, work: Callable[[Mapping[str, Any]], Result]
    ) -> Result:
        """Runs `work` on the body's fields: on a thread, unless the body is known to be short."""
        if isinstance(body, bytes):
            return await self.workers.read(lambda raw: work(parse_body(raw)), body)
        if isinstance(body, Derived):
            return await self.workers.read(lambda _: work(body.fields), body.raw)
        return await self.workers.run(lambda: work(body))

    def start(self, job: Job) -> Run:
        if self._closed:
            raise shutting_down()
        return Run(job, self.fleet, self.vocabulary, self._admission, self._observer, self._running)

    @contextmanager
    def open_request(self) -> Iterator[None]:
        """Around all the work on a request, so that `drain` waits for it."""
        if self.stopping:
            raise shutting_down()
        self._open_requests += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._idle.set()

    async def drain(self) -> None:
        """Refuses new requests, and returns when the open ones have been answered."""
        self.stopping = True
        await self._idle.wait()

    def close(self) -> None:
        """Fails every request that is still running."""
        self.stopping = self._closed = True
        for run in list(self._running):
            run.fail(shutting_down())
        self.workers.close()
        self._grammars.close()

    async def _job(
        self,
        build: Callable[[Mapping[str, Any], Limits, str], Job],
        body: Body | Derived,
        tenant: str,
    ) -> Job:
        arrived, limits = time.monotonic(), self.fleet.limits()
        job = await self.read(body, lambda fields: build(fields, limits, tenant))
        grammar = None
        if job.constraint:
            grammar = await self._grammars.compile(job.constraint, job.prompts[0].request.tenant)
        return replace(job, arrived=arrived, grammar=grammar)
