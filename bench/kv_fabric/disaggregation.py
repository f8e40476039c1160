"""Gaps in running streams while long prompts arrive, with and without a prefill engine."""

import asyncio
import os
import random
import time
from collections.abc import Callable
from itertools import pairwise

import msgspec

from ...errors import HostlessError
from ..command import invalid
from ..figure import Figure
from ..reply import Reply
from ..summary import Latency, latency, wall_time
from .deployment import POLL_S, Deployment, EnginePlan, deployed

TARGET_RATIO = 3
STREAM_PROMPT_TOKENS = 32
STREAM_TOKENS = 2000  # of one request; another follows it
ANSWER_TOKENS = 16
BOTH, SPLIT = "Two that do both", "Prefill and decode"
ROLES = {BOTH: ("both", "both"), SPLIT: ("prefill", "decode")}


class Workload(msgspec.Struct, frozen=True):
    streams: int
    prompts: int
    prompt_tokens: int
    seconds_apart: float  # on average
    seed: int


class Outcome(msgspec.Struct):
    """From the first long prompt's arrival to the last one's end."""

    inter_token_gap_ms: Latency  # of the streams and the long prompts' answers
    time_to_first_token_ms: Latency  # of the long prompts
    output_tokens_per_s: float
    prompt_tokens_per_s: float
    pulled_blocks: int


async def measure(model: str, workload: Workload) -> dict[str, Outcome]:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise HostlessError("each of two engines needs a core; run it where there are two")
    found = {}
    for name, roles in ROLES.items():
        plans = [EnginePlan(roles[0], cores[0]), EnginePlan(roles[1], cores[-1])]
        async with deployed(model, plans, "cache-aware", workload.seed) as deployment:
            found[name] = await _run(deployment, workload)
            helped = sum(await deployment.server.figures("disaggregated_requests_total"))
        if helped != (workload.prompts if name == SPLIT else 0):
            raise invalid(f"{helped} of {workload.prompts} prompts went through a prefill engine")
    return found


def figures(found: dict[str, Outcome]) -> list[Figure]:
    def row(
        name: str, unit: str, pick: Callable[[Outcome], float], target: float | None = None
    ) -> Figure:
        return Figure(
            name=f"Disaggregated: {name}",
            unit=unit,
            ours=[pick(found[SPLIT])],
            peer=[pick(found[BOTH])],
            peer_name="two engines that do both",
            lower_is_better=unit == "ms",
            target_ratio=target,
            ran_on="real hardware",
        )

    return [
        row("inter-token gap, p99", "ms", lambda each: each.inter_token_gap_ms.p99, TARGET_RATIO),
        row("inter-token gap, p50", "ms", lambda each: each.inter_token_gap_ms.p50),
        row("inter-token gap, longest", "ms", lambda each: each.inter_token_gap_ms.max),
        row("a long prompt's first token, p50", "ms", lambda each: each.time_to_first_token_ms.p50),
        row("output", "tokens/s", lambda each: each.output_tokens_per_s),
        row("prompts", "tokens/s", lambda each: each.prompt_tokens_per_s),
    ]


async def _run(deployment: Deployment, workload: Workload) -> Outcome:
    prompts = [deployment.prompts.make(workload.prompt_tokens) for _ in range(workload.prompts)]
    streamed: list[Reply] = []
    answers = [Reply() for _ in prompts]
    try:
        async with asyncio.TaskGroup() as tasks:
            streams = [
                tasks.create_task(_keep_streaming(deployment, streamed))
                for _ in range(workload.streams)
            ]
            while sum(bool(reply.chunk_times) for reply in streamed) < workload.streams:
                await asyncio.sleep(POLL_S)
            await _send_in_time(deployment, workload, prompts, answers)
            for stream in streams:
                stream.cancel()
    except* HostlessError as errors:
        raise errors.exceptions[0] from None
    _, pulled_blocks = await deployment.work()
    return outcome_of(streamed, answers, workload, pulled_blocks)


async def _keep_streaming(deployment: Deployment, replies: list[Reply]) -> None:
    while True:
        replies.append(reply := Reply())
        await deployment.stream(deployment.prompts.make(STREAM_PROMPT_TOKENS), STREAM_TOKENS, reply)


async def _send_in_time(
    deployment: Deployment, workload: Workload, prompts: list[list[int]], answers: list[Reply]
) -> None:
    """Poisson arrivals, given their number and span, are spread evenly at random."""
    rng = random.Random(f"arrivals {workload.seed}")
    span = workload.seconds_apart * (len(prompts) - 1)
    dues = sorted([0.0, *(rng.uniform(0, span) for _ in prompts[1:])])
    start = time.perf_counter()

    async def send(due: float, prompt: list[int], reply: Reply) -> None:
        await asyncio.sleep(start + due - time.perf_counter())
        await deployment.stream(prompt, ANSWER_TOKENS, reply)

    await asyncio.gather(*map(send, dues, prompts, answers))


def outcome_of(
    streamed: list[Reply], answers: list[Reply], workload: Workload, pulled_blocks: int
) -> Outcome:
    start, seconds = min(reply.sent_at for reply in answers), wall_time(answers)
    chunks = [reply.chunk_times for reply in (*streamed, *answers)]
    gaps = latency(b - a for times in chunks for a, b in pairwise(times) if b > start)
    firsts = latency(reply.time_to_first_token for reply in answers)
    if not (gaps and firsts):
        raise invalid("no reply came in several chunks")
    output_tokens = sum(at > start for times in chunks for at in times)
    prompt_tokens = workload.prompts * workload.prompt_tokens
    return Outcome(gaps, firsts, output_tokens / seconds, prompt_tokens / seconds, pulled_blocks)
