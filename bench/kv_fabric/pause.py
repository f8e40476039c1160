"""The pause in a stream when its engine is killed, drained or silenced."""

import asyncio
import signal
from statistics import median

import msgspec

from ...nic.address import Address
from ...nic.draining import drain
from ..command import invalid
from ..figure import Figure
from ..reply import Reply
from ..servers import START_TIMEOUT_S
from .deployment import Deployment, EnginePlan, deployed

TARGET_MS = 1500
PROMPT_TOKENS = 128
TOKENS_BEFORE = 16
OUTPUT_TOKENS = 192  # enough to outlast the half second in which a drain is noticed
POLL_S = 0.002
# Over tcp a stopped engine is as silent as one whose packets are dropped. Over shm it is a hang.
FAULTS = {"shm": ("kill -9", "drain"), "tcp": ("kill -9", "drain", "kill -STOP")}


class Pauses(msgspec.Struct):
    """In milliseconds, one for each round."""

    fabric: str
    fault: str
    longest_gap: list[float] = []
    median_gap: list[float] = []


async def measure(model: str, rounds: int, seed: int) -> list[Pauses]:
    found = []
    for fabric, faults in FAULTS.items():
        plans = [EnginePlan("both")] * 2
        async with deployed(model, plans, "cache-aware", seed, fabric) as deployment:
            for fault in faults:
                found.append(pauses := Pauses(fabric, fault))
                for _ in range(rounds):
                    gaps = await _one_round(deployment, fault)
                    pauses.longest_gap.append(1000 * max(gaps))
                    pauses.median_gap.append(1000 * median(gaps))
    return found


def figures(found: list[Pauses]) -> list[Figure]:
    longest = [
        Figure(
            name=f"Longest gap in a stream, {pauses.fault} over {pauses.fabric}",
            unit="ms",
            ours=pauses.longest_gap,
            lower_is_better=True,
            target=TARGET_MS if pauses.fault == "kill -9" else None,
            ran_on="real hardware",
        )
        for pauses in found
    ]
    usual = [gap for pauses in found for gap in pauses.median_gap]
    return [*longest, Figure(name="The usual gap", unit="ms", ours=usual, ran_on="real hardware")]


async def _one_round(deployment: Deployment, fault: str) -> list[float]:
    failovers, reply = sum(await deployment.server.figures("failovers_total")), Reply()
    prompt = deployment.prompts.make(PROMPT_TOKENS)
    stream = asyncio.create_task(deployment.stream(prompt, OUTPUT_TOKENS, reply))
    try:
        while len(reply.chunk_times) < TOKENS_BEFORE and not stream.done():
            await asyncio.sleep(POLL_S)
        if (address := await deployment.busy_engine()) is None:
            await stream
            raise invalid("a stream ended before its engine could be found")
        await _inflict(deployment, address, fault)
        await stream
    finally:
        stream.cancel()
    moved = sum(await deployment.server.figures("failovers_total")) - failovers
    if (moved, reply.output_tokens) != (1, OUTPUT_TOKENS):
        raise invalid(f"a stream moved {moved} times and had {reply.output_tokens} tokens")
    await deployment.restart(address)
    return reply.gaps


async def _inflict(deployment: Deployment, address: Address, fault: str) -> None:
    if fault == "drain":
        async for _ in drain(address, deployment.engines.key, START_TIMEOUT_S):
            pass
    else:
        host = deployment.engines.hosts[address]
        host.send_signal(signal.SIGKILL if fault == "kill -9" else signal.SIGSTOP)
