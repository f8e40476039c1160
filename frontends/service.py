"""One model's API without its HTTP: what the routes and the Python client both use."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ..nic.engine_info import Limits
from .access.admission import Admission
from .api_error import bad_field, shutting_down
from .fleet.fleet import Fleet
from .grammar import Grammars
from .jobs import Job, JobBuilder
from .json_body import parse_body
from .metrics.observer import Observer
from .run import Run
from .text_workers import TextWorkers
from .tokenizing import detokenize, tokenize

Body = Mapping[str, Any] | bytes  # a request's fields, or their JSON
Result = TypeVar("Result")


class Derived(NamedTuple):
    """Fields that were made from a body, and cost about as much to read as it does."""

    fields: Mapping[str, Any]
    raw: bytes


class Commons(NamedTuple):
    """What all the models of a process share, so that its bounds are on them together."""

    workers: TextWorkers
    admission: Admission


class Service:
    """For use on one event loop. Its methods raise ApiError for a request that fails."""

    def __init__(
        self, fleet: Fleet, jobs: JobBuilder, commons: Commons, observer: Observer | None = None
    ) -> None:
        self.fleet = fleet
        self._jobs = jobs
        self.vocabulary = jobs.vocabulary
        self.workers, self._admission = commons
        self._grammars = Grammars(self.vocabulary, fleet.limits().vocab_size)
        self._observer = observer or Observer()
        self._running: set[Run] = set()
        self._closed = False

    async def chat(self, body: Body | Derived, tenant: str = "") -> Job:
        return await self._job(self._jobs.chat, body, tenant)

    async def completion(self, body: Body | Derived, tenant: str = "") -> Job:
        return await self._job(self._jobs.completion, body, tenant)

    async def tokenize(self, body: Body | Derived) -> bytes:
        """The answer's JSON."""
        limits = self.fleet.limits()
        return await self.read(body, lambda fields: tokenize(self._jobs, fields, limits))

    async def detokenize(self, body: Body | Derived) -> bytes:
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

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def close(self) -> None:
        """Fails every request that is still running."""
        self._closed = True
        for run in list(self._running):
            run.fail(shutting_down())
        self._grammars.close()

    async def _job(
        self,
        build: Callable[[Mapping[str, Any], Limits, str], Job],
        body: Body | Derived,
        tenant: str,
    ) -> Job:
        arrived, limits = time.monotonic(), self.fleet.limits()
        job = await self.read(body, lambda fields: build(fields, limits, tenant))
        if job.prompts[0].request.priority and not self.fleet.takes_priorities:
            raise bad_field(
                "priority",
                "is not supported by an engine with --scheduling-policy fcfs, or of an earlier "
                "release: leave it out or set it to 0.",
                code="unsupported_parameter",
            )
        grammar = None
        if job.constraint:
            grammar = await self._grammars.compile(job.constraint, job.prompts[0].request.tenant)
        return replace(job, arrived=arrived, grammar=grammar)
