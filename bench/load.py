"""Sends a load to a server: at a fixed concurrency, as Poisson arrivals, or both."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator

import msgspec

from .client import Client, request_body
from .prompts import WORDS, PromptMaker
from .reply import Reply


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


def arrival_times(load: Load) -> Iterator[float]:
    """When each request is due, in seconds from the start."""
    rng = random.Random(f"arrivals {load.seed}")
    due = 0.0
    for _ in range(load.num_prompts):
        yield due
        if load.request_rate:
            due += rng.expovariate(load.request_rate)


async def send_load(client: Client, load: Load, on_reply: Callable[[], object]) -> list[Reply]:
    prompts = PromptMaker(WORDS, random.Random(f"prompts {load.seed}"))
    places = asyncio.Semaphore(load.max_concurrency or load.num_prompts)
    replies = []

    async def send(prompt: str) -> None:
        body = request_body(
            load.endpoint, load.model, prompt, load.random_output_len, load.ignore_eos
        )
        replies.append(await client.stream(load.endpoint, body))
        places.release()
        on_reply()

    start = time.perf_counter()
    async with asyncio.TaskGroup() as requests:
        for due in arrival_times(load):
            prompt = " ".join(prompts.make(load.random_input_len))
            # Due times count from the start, so one late wake-up does not delay the rest.
            await asyncio.sleep(start + due - time.perf_counter())
            await places.acquire()
            requests.create_task(send(prompt))
    return replies
