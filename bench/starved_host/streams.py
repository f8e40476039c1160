"""Times streams. Each is sent once the host is in its state, so it is admitted in that state."""

import asyncio
import os
import random
import time
from contextlib import suppress

import msgspec

from ..checkpoint import Checkpoint
from ..command import invalid
from ..process_stats import others_cpu_seconds
from ..prompts import PromptMaker
from ..reply import Reply
from ..servers import Server
from ..turns import rotated
from .treatments import STATES, Host

PROMPT_TOKENS = 16
SETTLE_S = 0.05
PATIENCE_S = 60.0
# A peer that stands still is given this many times a normal stream's time, and a second.
PEER_PATIENCE = 1.25


class Stream(msgspec.Struct):
    tokens_per_second: float
    first_token_ms: float | None
    whole: bool
    others_cores: float = 0  # that other programs used meanwhile


Streams = dict[str, list[Stream]]  # by the host's state, one for each round


class Streamer:
    def __init__(self, server: Server, checkpoint: Checkpoint, tokens: int) -> None:
        self._server, self._tokens = server, tokens
        self._word, self._word_id = next(iter(checkpoint.word_ids.items()))
        self._prompts = PromptMaker(list(checkpoint.word_ids.values()), random.Random(0))

    async def measure(self, host: Host, rounds: int, *, is_peer: bool) -> Streams:
        warm_up = await self._whole(self._tokens)
        normal = warm_up.ended_at - warm_up.sent_at
        patience = PEER_PATIENCE * normal + (1 if is_peer else PATIENCE_S)
        cpus = host.cpus | os.sched_getaffinity(0)
        found: Streams = {state: [] for state in STATES}
        for round_number in range(rounds):
            for state in rotated(STATES, round_number):
                async with host.held(state):
                    await asyncio.sleep(SETTLE_S)
                    began, used = time.perf_counter(), others_cpu_seconds(cpus)
                    stream = await self._timed(patience)
                    used = others_cpu_seconds(cpus) - used
                    stream.others_cores = max(used, 0) / (time.perf_counter() - began)
                found[state].append(stream)
                if not stream.whole:
                    await self._whole(2)  # it must have been the treatment that held it up
        if not all(stream.whole for stream in found["idle"]):
            raise invalid(f"{self._server.name} did not finish a stream with its host idle")
        return found

    async def _timed(self, patience: float) -> Stream:
        reply = Reply()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._send(self._tokens, reply)
        return stream_of(reply, self._word, self._tokens, patience)

    async def _whole(self, tokens: int) -> Reply:
        reply = await self._send(tokens, Reply())
        if reply.failure or reply.output_tokens != tokens:
            cause = reply.failure or f"it had {reply.output_tokens} tokens of {tokens}"
            raise invalid(f"{self._server.name} failed a request ({cause})")
        return reply

    async def _send(self, tokens: int, reply: Reply) -> Reply:
        prompt = self._prompts.make(PROMPT_TOKENS)
        return await self._server.stream_word(self._word_id, prompt, tokens, reply)


def stream_of(reply: Reply, word: str, tokens: int, patience: float) -> Stream:
    """A stream that was cut off has the tokens that came, over all the time that it was given."""
    if not (times := reply.chunk_times):
        return Stream(0, None, whole=False)
    first_token_ms = 1000 * reply.time_to_first_token
    if reply.failure or reply.output_tokens != tokens:
        return Stream(
            (len(times) - 1) / (reply.sent_at + patience - times[0]), first_token_ms, False
        )
    if (rate := reply.decode_rate(word)) is None:
        raise invalid("a whole stream came as one chunk", "raise --tokens")
    return Stream(rate, first_token_ms, whole=True)
