"""Sends a load to a server: at a fixed concurrency, as Poisson arrivals or as in a trace."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from .client import Client, request_body
from .prompts import WORDS, PromptMaker
from .reply import Reply

if TYPE_CHECKING:
    from .traces import Trace


class Load(msgspec.Struct, frozen=True):
    """What to send. The names are those of the command's flags."""

    model: str
    endpoint: str
    num_prompts: int
    random_input_len: int
    random_output_len: int
    max_concurrency: int | None
    request_rate: float | None
    ignore_eos: bool
    seed: int


class Replay(msgspec.Struct, frozen=True):
    """The same for a trace."""

    model: str
    endpoint: str
    num_prompts: int
    trace: str
    trace_speed: float
    trace_shrink: int
    max_concurrency: int | None
    ignore_eos: bool
    seed: int


class Arrival(NamedTuple):
    due: float  # in seconds from the start
    prompt: str
    output_tokens: int


def arrival_times(load: Load) -> Iterator[float]:
    """When each request is due, in seconds from the start."""
    rng = random.Random(f"arrivals {load.seed}")
    due = 0.0
    for _ in range(load.num_prompts):
        yield due
        if load.request_rate:
            due += rng.expovariate(load.request_rate)


def random_arrivals(load: Load) -> Iterator[Arrival]:
    prompts = PromptMaker(WORDS, random.Random(f"prompts {load.seed}"))
    for due in arrival_times(load):
        yield Arrival(due, " ".join(prompts.make(load.random_input_len)), load.random_output_len)


def traced_arrivals(trace: "Trace", seed: int) -> Iterator[Arrival]:
    for request in trace.requests:
        yield Arrival(request.seconds, trace.text(request, seed), request.output_tokens)


async def send_load(
    client: Client,
    load: Load | Replay,
    arrivals: Iterable[Arrival],
    on_reply: Callable[[], object] = lambda: None,
) -> list[Reply]:
    places = asyncio.Semaphore(load.max_concurrency or load.num_prompts)
    replies = []

    async def send(prompt: str, output_tokens: int) -> None:
        body = request_body(load.endpoint, load.model, prompt, output_tokens, load.ignore_eos)
        replies.append(await client.stream(load.endpoint, body))
        places.release()
        on_reply()

    start = time.perf_counter()
    async with asyncio.TaskGroup() as requests:
        for due, prompt, output_tokens in arrivals:
            # Due times count from the start, so one late wake-up does not delay the rest.
            await asyncio.sleep(start + due - time.perf_counter())
            await places.acquire()
            requests.create_task(send(prompt, output_tokens))
    return replies
