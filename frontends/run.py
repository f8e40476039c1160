"""One running job: all its choices, from their start to their end."""

import asyncio
import time
from collections import deque
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace

from ..nic.address import Address
from ..nic.ticket import LinkDown, MasksUnsupported, QueueFull
from ..ringbuf.records import Request
from .access.admission import Admission
from .api_error import ApiError
from .bell import Bell
from .fleet.fleet import Fleet
from .generation import Generation
from .jobs import Job
from .metrics.observer import Observer
from .vocabulary import Vocabulary

# Submitting hashes the prompt, so many choices start in turns with the other streams.
_TOKENS_PER_TURN = 1 << 16
_SUBMIT_COST_TOKENS = 1 << 11


class Run:
    """A prompt's first choice computes it. The others then follow to the same engine's cache.

    One failure ends every choice. Use it as a context manager: leaving cancels what still runs.
    """

    def __init__(
        self,
        job: Job,
        fleet: Fleet,
        vocabulary: Vocabulary,
        admission: Admission,
        observer: Observer,
        running: set["Run"],
    ) -> None:
        """It is in `running` until it ends. Raises ApiError if it cannot start."""
        self.job = job
        self.ended = False
        self.error: ApiError | None = None
        self.first_token_at: float | None = None
        self._fleet = fleet
        self._admission = admission
        self._observer = observer
        self._running = running
        self.bell = Bell()
        requests = [_of_choice(p.request, choice) for p in job.prompts for choice in range(job.n)]
        self.generations = [
            Generation(job, index, request, vocabulary, self.bell)
            for index, request in enumerate(requests)
        ]
        self._unfinished = self._queued = len(requests)
        self._ready = deque(self.generations[:: job.n])
        self._turn: asyncio.Handle | None = None
        self._tenant = requests[0].account
        engines = len(fleet.engines) if admission.is_shared else 1
        admission.enter(len(requests), self._tenant, fleet, engines)
        running.add(self)
        self._start_some()
        if self.error:
            raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.cancel()

    @property
    def engine(self) -> Address | None:
        """That of the first choice."""
        return self.generations[0].engine

    @property
    def prompt_tokens(self) -> int:
        """A prompt counts once, however many choices it has."""
        return sum(len(prompt.request.prompt) for prompt in self.job.prompts)

    @property
    def completion_tokens(self) -> int:
        return sum(generation.completion_tokens for generation in self.generations)

    def usage(self) -> dict[str, Any]:
        usage = usage_of(self.prompt_tokens, self.completion_tokens)
        cached = sum(first.cached_tokens for first in self.generations[:: self.job.n])
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        if reasoning := sum(generation.reasoning_tokens for generation in self.generations):
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        return usage

    def has_pieces(self) -> bool:
        return any(generation.has_pieces() for generation in self.generations)

    def news(self) -> asyncio.Future[None]:
        """Done at the end, and for a stream also when a token comes or a choice ends."""
        waiter = self.bell.next_ring()
        if self.ended:
            self.bell.ring()
        return waiter

    async def begun(self) -> None:
        """Waits for the first news. Raises the error, unless there is something to stream first."""
        await self.news()
        if self.error and not (self.job.stream and self.completion_tokens):
            raise self.error

    def fail(self, error: ApiError) -> None:
        if not self.ended:
            self.error = error
            self.cancel()

    def cancel(self) -> None:
        """It may be called at any time, and again."""
        if self.ended:
            return
        self.ended = True
        if self._turn is not None:
            self._turn.cancel()
        if self._queued:
            self._admission.leave(self._queued, self._tenant, self._fleet)
        for generation in self.generations:
            generation.end(failed=self.error is not None)
        self._running.discard(self)
        self.bell.ring()

    def on_prompt_done(self, generation: Generation) -> None:
        self.first_token_at = self.first_token_at or time.monotonic()
        self._queued -= 1
        self._admission.leave(1, self._tenant, self._fleet)
        if self.job.n > 1 and generation.index % self.job.n == 0:
            self._ready.extendleft(reversed(self._choices_with(generation)[1:]))
            self._take_a_turn()

    def on_end(self, generation: Generation) -> None:
        choices = self._choices_with(generation)
        if all(choice.ended for choice in choices):
            longest = max(choice.completion_tokens for choice in choices)
            self._observer.job(len(choices), longest, generation.engine)
        self._unfinished -= 1
        if not self._unfinished:
            self.cancel()
        elif self.job.stream:
            self.bell.ring()

    def _choices_with(self, generation: Generation) -> list[Generation]:
        first = generation.index - generation.index % self.job.n
        return self.generations[first : first + self.job.n]

    def _take_a_turn(self) -> None:
        if self._turn is None:
            self._turn = asyncio.get_running_loop().call_soon(self._start_some)

    def _start_some(self) -> None:
        self._turn, room = None, _TOKENS_PER_TURN
        try:
            while self._ready and room > 0 and not self.ended:
                generation = self._ready.popleft()
                choice = generation.index % self.job.n
                first = self.generations[generation.index - choice] if choice else None
                generation.start(self, self._fleet, self._observer, first)
                room -= _SUBMIT_COST_TOKENS + len(generation.request.prompt)
        except QueueFull as error:
            self.fail(ApiError(429, str(error), code="queue_full"))
        except MasksUnsupported as error:
            self.fail(ApiError(400, str(error), code="unsupported_parameter"))
        except LinkDown as error:
            self.fail(ApiError(503, str(error), code="link_lost"))
        except Exception:
            self.fail(ApiError(500, "The frontend failed: its log has the cause."))
            raise
        if self._ready and not self.ended:
            self._take_a_turn()


def usage_of(prompt_tokens: int, completion_tokens: int) -> dict[str, Any]:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def _of_choice(request: Request, choice: int) -> Request:
    if not choice:
        return request
    # Scoring would bypass the cache, so it takes the first choice's scores.
    return replace(request, sampling=replace(request.sampling, choice=choice), score_prompt=False)
