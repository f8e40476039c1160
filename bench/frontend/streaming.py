"""Tokens streamed for each second of the server's CPU."""

import asyncio
import ctypes
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ..command import invalid
from ..figure import Figure
from ..servers import Server
from .connection import REPLY_TIMEOUT_S, Connection, Recording
from .peer import Script, replaying
from .rig import Rig, check_whole

TARGET = 30_000
# Above this the server fell behind the device, and saved itself writes that it would really make.
MOST_TOKENS_PER_WRITE = 1.05
PROMPT_WORDS = 8


@dataclass(frozen=True)
class Round:
    tokens: int  # that reached the client, each as an event with text
    writes: int
    cpu_seconds: float  # of all the server's threads, from the first connection to the last byte
    step_seconds: float


@dataclass(frozen=True)
class Streaming:
    streams: int
    frontend: list[Round]
    peer: list[Round]

    def figures(self) -> list[Figure]:
        per_write, step = _per_write(self.frontend), median(r.step_seconds for r in self.frontend)
        note = f"A step took {step * 1e3:.1f} ms, and a write held {per_write:.2f} tokens."
        if not (judged := per_write <= MOST_TOKENS_PER_WRITE):
            note += " So the target is not judged; run it again on idle cores."
        rate = Figure(
            name=f"Streaming, {self.streams} streams",
            unit="tokens per second of CPU",
            ours=_rates(self.frontend),
            peer=_rates(self.peer),
            peer_name="bare aiohttp",
            target=TARGET if judged else None,
            ran_on="real hardware",
            note=note,
        )
        return [rate]


async def measure_streaming(rig: Rig, streams: int, tokens: int, rounds: int) -> Streaming:
    """The two take turns, after one untimed round of the frontend that the peer then replays."""

    async def turn(server: Server) -> tuple[Round, list[Recording]]:
        return await _round(
            server, [rig.chat(PROMPT_WORDS, tokens) for _ in range(streams)], tokens
        )

    result = Streaming(streams, [], [])
    warm_up, recordings = await turn(rig.frontend)
    writes = max((recording.writes for recording in recordings), key=len)
    async with replaying(Script(writes, warm_up.step_seconds)) as peer:
        for _ in range(rounds):
            before, _ = await rig.at_rest()
            result.frontend.append((await turn(rig.frontend))[0])
            after, _ = await rig.at_rest()
            if (made := after.generated_tokens - before.generated_tokens) != streams * tokens:
                raise invalid(f"the device made {made} tokens, not {streams * tokens}")
            result.peer.append((await turn(peer))[0])
    return result


async def _round(
    server: Server, bodies: Sequence[Mapping[str, object]], tokens: int
) -> tuple[Round, list[Recording]]:
    start = _cpu_seconds(server.pid)
    connections = [await Connection.to(server) for _ in bodies]
    for connection, body in zip(connections, bodies, strict=True):
        connection.send(body)
    await asyncio.wait([connection.ended for connection in connections], timeout=REPLY_TIMEOUT_S)
    spent = _cpu_seconds(server.pid) - start
    for connection in connections:
        connection.close()
    recordings = [connection.recording() for connection in connections]
    for recording in recordings:
        check_whole(recording.reply, tokens)
    replies = [recording.reply for recording in recordings]
    events = sum(len(reply.chunk_times) for reply in replies)
    writes = sum(len(recording.writes) for recording in recordings)
    step = median([gap for reply in replies for gap in reply.gaps] or [0.0])
    return Round(events, writes, spent, step), recordings


def _cpu_seconds(pid: int) -> float:
    """From the process's own clock, which is finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise invalid("the server has exited")
    return time.clock_gettime(clock.value)


def _rates(rounds: Sequence[Round]) -> list[float]:
    return [r.tokens / r.cpu_seconds for r in rounds]


def _per_write(rounds: Sequence[Round]) -> float:
    return sum(r.tokens for r in rounds) / sum(r.writes for r in rounds)
