"""What everything but the device's step adds to a short chat's first token."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field
from statistics import median

from ..command import invalid
from ..figure import Figure
from .connection import Connection
from .peer import Script, replaying
from .rig import Rig, check_whole

TARGET_MS = 1.0
PROMPT_WORDS = 16
# Before each request. After a rest, every process must be woken and finds its caches cold.
PAUSES_S = {"Back to back": 0.0, "After 5 ms of rest": 0.005}
TURN_REQUESTS = 50
WARM_UP_REQUESTS = 5  # untimed, at the start of each turn


@dataclass(frozen=True)
class Times:
    """Milliseconds, for each request."""

    # From just before the client's write until it has read the token's event.
    whole: list[float] = field(default_factory=list)
    # The step that computed the prompt and sampled, by the device's own clock.
    device: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)

    @property
    def added(self) -> list[float]:
        return [whole - step for whole, step in zip(self.whole, self.device, strict=True)]


@dataclass(frozen=True)
class FirstToken:
    prompt_tokens: int
    cases: dict[str, Times]

    def figures(self) -> list[Figure]:
        return [
            Figure(
                name=f"Added to the first token, p50, {case.lower()}",
                unit="ms",
                ours=[median(times.added)],
                peer=[median(times.peer)],
                peer_name="bare aiohttp",
                lower_is_better=True,
                target=TARGET_MS,
                ran_on="real hardware",
                note=f"A chat of {self.prompt_tokens} tokens, less the device's step of "
                f"{median(times.device):.2f} ms.",
            )
            for case, times in self.cases.items()
        ]


async def measure_first_token(rig: Rig, requests: int) -> FirstToken:
    """Each request has one token, so that the engine's last step is the one to subtract."""
    cases = {case: Times() for case in PAUSES_S}
    with closing(await Connection.to(rig.frontend)) as ours:
        sample = await ours.exchange(rig.chat(PROMPT_WORDS, 1))
        check_whole(sample.reply, 1)
        async with replaying(Script([b"".join(sample.writes)], 0)) as peer:
            with closing(await Connection.to(peer)) as theirs:
                for done in range(0, requests, TURN_REQUESTS):
                    count = min(TURN_REQUESTS, requests - done)
                    for case, pause in PAUSES_S.items():
                        await _take_turns(rig, ours, theirs, count, pause, cases[case])
    return FirstToken(sample.reply.input_tokens or 0, cases)


async def _take_turns(
    rig: Rig, ours: Connection, theirs: Connection, count: int, pause: float, times: Times
) -> None:
    before, _ = await rig.at_rest()
    for number in range(-WARM_UP_REQUESTS, count):
        whole = await _first_token_ms(rig, ours, pause)
        after, load = await rig.at_rest()
        if (steps := after.steps - before.steps) != 1:
            raise invalid(f"a request took {steps} steps of the device, not one")
        before = after
        if number >= 0:
            times.whole.append(whole)
            times.device.append(load.step_ns / 1e6)
    peer = [await _first_token_ms(rig, theirs, pause) for _ in range(WARM_UP_REQUESTS + count)]
    times.peer.extend(peer[WARM_UP_REQUESTS:])


async def _first_token_ms(rig: Rig, connection: Connection, pause: float) -> float:
    body = rig.chat(PROMPT_WORDS, 1)
    await asyncio.sleep(pause)
    reply = (await connection.exchange(body)).reply
    check_whole(reply, 1)
    return reply.time_to_first_token * 1e3
