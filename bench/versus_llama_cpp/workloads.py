"""The workloads. Each takes one sample of its figures from one server."""

import asyncio
import copy
import random
import time
from collections.abc import Sequence
from itertools import pairwise

from ...errors import HostlessError
from .. import process_stats
from ..checkpoint import Checkpoint
from ..command import invalid
from ..prompts import PromptMaker
from ..reply import Reply
from ..servers import AnyServer, Server
from ..summary import wall_time

SHORT_PROMPT = 16
DECODED_TOKENS = 128
PREFILLED_TOKENS = 512
STREAMS, STREAM_INPUT, STREAM_OUTPUT = 8, 128, 64
LONG_PROMPT = 4000
LONG_DECODED_TOKENS = 48
RUNNING_STREAM_OUTPUT = 4000  # a ceiling: the stream is dropped once the long prompt is answered
RUNNING_STREAM_LEAD = 8
IDLE_S = 10.0
POLL_S = 0.02
MEGABYTE = 1e6
# A server that others have used may hold some first tokens by chance, but no block of them.
MOST_CACHED_BY_CHANCE = 15

Sample = dict[str, float]


class Workloads:
    """Sends one server prompts that it has never seen the first token of."""

    def __init__(self, server: AnyServer, checkpoint: Checkpoint, seed: int = 0) -> None:
        self.server = server
        self._checkpoint = checkpoint
        self._prompts = PromptMaker(list(checkpoint.word_ids.values()), random.Random(seed))
        self._context: list[int] = []
        self._word, self._word_id = next(iter(checkpoint.word_ids.items()))

    def follow(self, leader: "Workloads") -> None:
        """From here on, sends the prompts that `leader` will, who has sent at least as many."""
        self._prompts = copy.deepcopy(leader._prompts)

    async def warm_up(self) -> None:
        await asyncio.gather(*(self._complete(STREAM_INPUT, 16) for _ in range(2)))

    async def start(self) -> Sample:
        reply = await self._complete(SHORT_PROMPT, 1)
        return {"start": reply.chunk_times[0] - self._started.started_at}

    async def decode(self) -> Sample:
        return {"decode": self._decode_rate(await self._complete(SHORT_PROMPT, DECODED_TOKENS))}

    async def long_decode(self) -> Sample:
        """Only the decode is timed, so the prompt stays the same, and may come from a cache."""
        self._context = self._context or self._prompts.make(LONG_PROMPT)
        reply = await self.server.stream_word(self._word_id, self._context, LONG_DECODED_TOKENS)
        self._check(reply, LONG_PROMPT, LONG_DECODED_TOKENS, most_cached=LONG_PROMPT)
        return {"long_decode": self._decode_rate(reply)}

    def _decode_rate(self, reply: Reply) -> float:
        if (rate := reply.decode_rate(self._word)) is None:
            raise self._invalid("sent a whole stream as one chunk")
        return rate

    async def prefill(self) -> Sample:
        reply = await self._complete(PREFILLED_TOKENS, 1)
        return {"prefill": PREFILLED_TOKENS / reply.time_to_first_token}

    async def streams(self) -> Sample:
        requests = [self._complete(STREAM_INPUT, STREAM_OUTPUT) for _ in range(STREAMS)]
        return {"streams": STREAMS * STREAM_OUTPUT / wall_time(await asyncio.gather(*requests))}

    async def long_prompt(self) -> Sample:
        alone = await self._complete(LONG_PROMPT, 1)
        stream = Reply()
        running = asyncio.create_task(self._send(SHORT_PROMPT, RUNNING_STREAM_OUTPUT, stream))
        try:
            await self._wait_for_chunks(stream, RUNNING_STREAM_LEAD)
            beside = await self._complete(LONG_PROMPT, 1)
            # The gap that is open now may be the longest, so let it close.
            await self._wait_for_chunks(stream, len(stream.chunk_times) + 1)
        finally:
            running.cancel()
            await asyncio.wait([running])
        gap = longest_gap(stream.chunk_times, beside.sent_at, beside.chunk_times[0])
        return {
            "longest_gap": 1000 * gap,
            "long_alone": alone.time_to_first_token,
            "long_beside": beside.time_to_first_token,
            "long_slowdown": beside.time_to_first_token / alone.time_to_first_token,
        }

    async def idle(self) -> Sample:
        began, used = time.perf_counter(), process_stats.cpu_seconds(self._started.pid)
        await asyncio.sleep(IDLE_S)
        used = process_stats.cpu_seconds(self._started.pid) - used
        elapsed = time.perf_counter() - began
        await self._complete(SHORT_PROMPT, 1)  # a dead server is idle too
        return {"idle": 100 * used / elapsed}

    async def memory(self) -> Sample:
        memory = process_stats.memory(self._started.pid)
        await self._complete(SHORT_PROMPT, 1)  # a dead server is small too
        parts = {
            "memory": memory.overhead(self._checkpoint.tensor_bytes),
            "memory_total": memory.total,
            "memory_weights": memory.weights,
            "memory_checkpoint": self._checkpoint.tensor_bytes,
            "memory_kv": memory.kv,
        }
        return {name: size / MEGABYTE for name, size in parts.items()}

    @property
    def _started(self) -> Server:
        assert isinstance(self.server, Server)
        return self.server

    async def _send(self, input_tokens: int, output_tokens: int, reply: Reply) -> Reply:
        prompt = self._prompts.make(input_tokens)
        return await self.server.stream_word(self._word_id, prompt, output_tokens, reply)

    async def _complete(self, input_tokens: int, output_tokens: int) -> Reply:
        reply = await self._send(input_tokens, output_tokens, Reply())
        most_cached = 0 if isinstance(self.server, Server) else MOST_CACHED_BY_CHANCE
        self._check(reply, input_tokens, output_tokens, most_cached)
        return reply

    def _check(self, reply: Reply, input_tokens: int, output_tokens: int, most_cached: int) -> None:
        if reply.failure:
            raise self._invalid(f"failed a request ({reply.failure})")
        cached = reply.cached_tokens
        if cached is None and most_cached:  # vLLM and SGLang count them only if told to
            cached = 0
        counted = (reply.input_tokens, cached, reply.output_tokens)
        if counted != (expected := (input_tokens, min(cached or 0, most_cached), output_tokens)):
            raise self._invalid(f"counted {counted} input, cached, output tokens, not {expected}")
        if self._word not in reply.first_text:
            raise self._invalid(f"wrote {reply.first_text!r} where logit_bias asks {self._word!r}")

    async def _wait_for_chunks(self, stream: Reply, count: int) -> None:
        """Bounded by the request's own timeout, which ends the stream."""
        while len(stream.chunk_times) < count:
            if stream.ended_at:
                cause = stream.failure or "it ran out of tokens"
                raise self._invalid(f"ended the stream that must outlast the prompt ({cause})")
            await asyncio.sleep(POLL_S)

    def _invalid(self, what: str) -> HostlessError:
        remedy = "check that it serves --model, with a context of 4,096 tokens or more"
        return invalid(f"{self.server.name} {what}", remedy)


def longest_gap(chunk_times: Sequence[float], start: float, end: float) -> float:
    """The longest of the gaps that overlap the time from `start` to `end`, each taken whole."""
    return max(b - a for a, b in pairwise(chunk_times) if b > start and a < end)
