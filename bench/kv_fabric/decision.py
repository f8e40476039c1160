"""The time that a frontend takes to pick an engine in a large cluster. The nodes are made up."""

import random
import time
from collections import deque
from collections.abc import Sequence

from ...frontends.fleet.route_finder import RouteFinder
from ...frontends.routing.route import Route
from ...kvfabric.block_names import NAME_BYTES
from ...nic.kv_offer import Role
from ...ringbuf.progress import Progress
from ...ringbuf.records import BLOCK_TOKENS, Request, Sampling
from ..figure import Figure
from ..summary import Latency, latency
from .made_up_fleet import MadeUpFleet

ENGINES = 256
PROMPT_TOKENS = 8000
TARGET_MICROSECONDS = 200
SYSTEM_BLOCKS = 64
DOCUMENT_BLOCKS = 400
HOLDERS_OF_A_DOCUMENT = 8
IN_FLIGHT = 128


async def measure(decisions: int, seed: int) -> dict[str, Latency]:
    alike: list[Role] = ["both"] * ENGINES
    split: list[Role] = ["decode" if index % 4 else "prefill" for index in range(ENGINES)]
    return {
        "engines that do both": await _time(alike, decisions, seed),
        "prefill, decode and a pool": await _time([*split, "pool"], decisions, seed),
        "the first after a link changes": await _time(alike, decisions, seed, changing=True),
    }


def figures(found: dict[str, Latency]) -> list[Figure]:
    return [
        Figure(
            name=f"A routing decision, {case}, {percentile}",
            unit="µs",
            ours=[1000 * milliseconds],
            lower_is_better=True,
            target=target,
            ran_on="real hardware",
        )
        for case, times in found.items()
        for percentile, milliseconds, target in (
            ("p50", times.p50, TARGET_MICROSECONDS),
            ("p99", times.p99, None),
        )
    ]


async def _time(
    roles: Sequence[Role], decisions: int, seed: int, *, changing: bool = False
) -> Latency:
    """All hold the system prompt, a few hold a part of each document, and the question is new."""
    rng, fleet = random.Random(seed), MadeUpFleet()
    ways, router = await fleet.open(roles, rng), fleet.router
    engines = list(range(ENGINES))
    system = rng.randbytes(SYSTEM_BLOCKS * NAME_BYTES)
    documents = [system + rng.randbytes(DOCUMENT_BLOCKS * NAME_BYTES) for _ in engines]
    for index in range(len(roles)):
        router.nodes.hold(index, [system])
    for document in documents:
        for index in [*rng.sample(engines, HOLDERS_OF_A_DOCUMENT), *range(ENGINES, len(roles))]:
            blocks = SYSTEM_BLOCKS + rng.randint(1, DOCUMENT_BLOCKS)
            router.nodes.hold(index, [document[: blocks * NAME_BYTES]])

    request = Request(prompt=[0] * PROMPT_TOKENS, max_tokens=256, sampling=Sampling(seed=0))
    seconds, flying = [], deque[Route]()
    for _ in range(decisions):
        names = rng.choice(documents)
        names += rng.randbytes(PROMPT_TOKENS // BLOCK_TOKENS * NAME_BYTES - len(names))
        if changing:
            fleet.change_a_link()
        began = time.perf_counter()
        ways.roster.limits()
        route = RouteFinder(ways, request, names).find(Progress(), {}, with_prefill=True)
        if route.source:
            ways.roster.is_quiet(route.source.node)
        seconds.append(time.perf_counter() - began)
        flying.append(route)
        if len(flying) > IN_FLIGHT:
            router.settle(flying.popleft())
    times = latency(seconds)
    assert times
    return times
