"""Times the steps of a real engine, on any device, through a real link."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import HostlessError
from ...frontends.fleet.limits import context_tokens
from ...nic.link import EngineLink
from ...ringbuf.records import End, Final, Request, Sampling, Token
from .fit import Sample

SHORT_TOKENS = 16
LEAST_CONTEXT = 128
FIRST_STEPS = 2  # of a stream, that are not timed
LEAST_STEPS, MOST_STEPS = 6, 64
PATIENCE_SECONDS = 600.0


@dataclass(frozen=True)
class Effort:
    """Prompts and batches grow until one takes so long."""

    rounds: int = 3
    prompt_seconds: float = 2.0
    step_seconds: float = 0.1
    window_seconds: float = 0.25  # of decoding, for one sample
    lengthening_seconds: float = 30.0  # in all, of the longest prompt


class _Stream:
    def __init__(self, link: EngineLink, prompt: list[int], max_tokens: int) -> None:
        self.prompt_tokens = len(prompt)
        self.cached_tokens = 0
        self.times: list[float] = []
        self.news = asyncio.Event()
        self._final: Final | None = None
        # The temperature is the API's default.
        request = Request(prompt=prompt, max_tokens=max_tokens, sampling=Sampling(seed=0))
        self.cancel = link.submit(request, self).cancel

    def on_token(self, token: Token) -> None:
        self.times.append(time.perf_counter())
        self.cached_tokens = token.cached_tokens
        self.news.set()

    def on_final(self, final: Final) -> None:
        self._final = final
        self.news.set()

    async def reach(self, tokens: int) -> bool:
        """False if it has come to its length first."""
        while len(self.times) < tokens and self._final is None:
            self.news.clear()
            await asyncio.wait_for(self.news.wait(), PATIENCE_SECONDS)
        if self._final and self._final.reason is not End.LENGTH:
            raise HostlessError(f"A request failed while measuring. {self._final.detail}")
        return len(self.times) >= tokens


class Timings:
    def __init__(self, link: EngineLink, seats: int, effort: Effort) -> None:
        self._link, self._seats, self._effort = link, seats, effort
        self._limits = link.engine.limits
        self._context = context_tokens(self._limits)
        self._random = random.Random(0)
        self._samples: list[Sample] = []
        self.longest_prompt: list[int] = []
        self._submitted = 0
        if self._context < LEAST_CONTEXT:
            raise HostlessError(
                f"A context of {self._context} tokens is too short to measure; "
                f"raise max-model-len and kv-cache-tokens to {LEAST_CONTEXT} or more."
            )

    async def take(self) -> list[Sample]:
        # From this the scheduler learns how much a step takes.
        await self._prefill(self._prompt(LEAST_CONTEXT // 2))
        self._samples.clear()
        for _ in range(self._effort.rounds):
            await self._grow_prompts()
            await self._grow_batches()
        await self._lengthen()
        return self._samples

    async def _grow_prompts(self) -> None:
        tokens, seconds = 2 * SHORT_TOKENS, 0.0
        while tokens + MOST_STEPS <= self._context and seconds < self._effort.prompt_seconds:
            prompt = self._prompt(tokens)
            seconds = await self._prefill(prompt)
            await self._decode([prompt])
            self.longest_prompt = prompt
            tokens *= 2

    async def _lengthen(self) -> None:
        """Attention's cost shows only far into a prompt. The cache keeps what was computed."""
        more, seconds = len(self.longest_prompt) // 2, 0.0
        while seconds < self._effort.lengthening_seconds:
            if len(self.longest_prompt) + more + MOST_STEPS > self._context:
                return
            self.longest_prompt = self.longest_prompt + self._prompt(more)
            seconds += await self._prefill(self.longest_prompt)
            await self._decode([self.longest_prompt])

    async def _grow_batches(self) -> None:
        most = min(self._seats, self._limits.kv_cache_tokens // LEAST_CONTEXT)
        streams, seconds = 2, 0.0
        while streams <= most and seconds < self._effort.step_seconds:
            seconds = await self._decode([self._prompt(SHORT_TOKENS) for _ in range(streams)])
            streams *= 2

    async def _prefill(self, prompt: list[int]) -> float:
        steps, began = await self._steps_once_idle(), time.perf_counter()
        stream = self._submit(prompt, 1)
        await stream.reach(1)
        seconds, tokens = stream.times[0] - began, len(prompt) - stream.cached_tokens
        positions = tokens * (stream.cached_tokens + (tokens + 1) / 2)
        steps = await self._steps_once_idle() - steps
        self._samples.append(Sample(seconds, steps, 1, tokens, 0, positions))
        return seconds

    async def _decode(self, prompts: Sequence[list[int]]) -> float:
        """Times the steps in which all of them decode, and returns the seconds of one."""
        await self._steps_once_idle()
        streams = [self._submit(prompt, MOST_STEPS) for prompt in prompts]
        oldest, youngest = streams[0], streams[-1]
        await youngest.reach(FIRST_STEPS)
        times, steps = youngest.times, 0
        while len(oldest.times) < MOST_STEPS and await youngest.reach(len(times) + 1):
            steps = len(times) - FIRST_STEPS
            seconds = times[-1] - times[FIRST_STEPS - 1]
            if steps >= LEAST_STEPS and seconds >= self._effort.window_seconds:
                break
        for stream in streams:
            stream.cancel()
        if not steps:  # the first had ended before the last began
            return 0.0
        positions = sum(each.prompt_tokens + len(each.times) - steps / 2 for each in streams)
        rows = steps * len(streams)
        self._samples.append(Sample(seconds, steps, rows, rows, steps * positions))
        return seconds / steps

    def _submit(self, prompt: list[int], max_tokens: int) -> _Stream:
        self._submitted += 1
        return _Stream(self._link, prompt, max_tokens)

    async def _steps_once_idle(self) -> int:
        """A GPU's status page may be an old one, so it must count every request."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (status := self._link.status()) or status.finished_requests < self._submitted:
                if problem := self._link.problem():
                    raise HostlessError(f"The engine failed while it was measured. {problem}")
                await asyncio.sleep(0.001)
        return status.steps

    def _prompt(self, tokens: int) -> list[int]:
        return self._random.choices(range(self._limits.vocab_size), k=tokens)
