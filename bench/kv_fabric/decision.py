"""The time of one routing decision in a large cluster. The nodes are made up."""

import random
import time
from collections import deque
from collections.abc import Sequence

from ...frontends.routing.route import Route
from ...frontends.routing.router import Router
from ...kvfabric.block_names import NAME_BYTES
from ...nic.fingerprint import Fingerprint
from ...nic.kv_offer import KvOffer, Role
from ...ringbuf.records import BLOCK_TOKENS
from ...ringbuf.status import Load, Status
from ..summary import Latency, latency
from ..table import format_table

ENGINES = 256
PROMPT_TOKENS = 8000
TARGET_MICROSECONDS = 200
ENGINE_BLOCKS = 4096
SYSTEM_BLOCKS = 64
DOCUMENT_BLOCKS = 400
HOLDERS_OF_A_DOCUMENT = 8
IN_FLIGHT = 128

_FINGERPRINT = Fingerprint(weights="", quantisation="", config="", tokenizer="", kv_layout="")


def measure(decisions: int, seed: int) -> dict[str, Latency]:
    alike: list[Role] = ["both"] * ENGINES
    split: list[Role] = ["decode" if index % 4 else "prefill" for index in range(ENGINES)]
    return {
        "Engines that do both": _time(alike, decisions, random.Random(seed)),
        "Prefill, decode and a pool": _time([*split, "pool"], decisions, random.Random(seed)),
    }


def report(found: dict[str, Latency]) -> str:
    rows = [
        [name, f"{times.p50 * 1000:.0f}", f"{times.p99 * 1000:.0f}", str(TARGET_MICROSECONDS)]
        for name, times in found.items()
    ]
    title = f"A decision among {ENGINES} engines, {PROMPT_TOKENS:,} tokens (µs)"
    return format_table([[title, "p50", "p99", "Target"], *rows])


def _time(roles: Sequence[Role], decisions: int, rng: random.Random) -> Latency:
    """All hold the system prompt, a few hold a part of each document, and the question is new."""
    router = _connected_router(roles, rng)
    engines = list(range(ENGINES))
    system = rng.randbytes(SYSTEM_BLOCKS * NAME_BYTES)
    documents = [system + rng.randbytes(DOCUMENT_BLOCKS * NAME_BYTES) for _ in engines]
    for index in range(len(roles)):
        router.nodes.hold(index, [system])
    for document in documents:
        for index in [*rng.sample(engines, HOLDERS_OF_A_DOCUMENT), *range(ENGINES, len(roles))]:
            blocks = SYSTEM_BLOCKS + rng.randint(1, DOCUMENT_BLOCKS)
            router.nodes.hold(index, [document[: blocks * NAME_BYTES]])

    seconds, flying = [], deque[Route]()
    for _ in range(decisions):
        names = rng.choice(documents)
        names += rng.randbytes(PROMPT_TOKENS // BLOCK_TOKENS * NAME_BYTES - len(names))
        began = time.perf_counter()
        flying.append(router.route(names, PROMPT_TOKENS, engines))
        seconds.append(time.perf_counter() - began)
        if len(flying) > IN_FLIGHT:
            router.settle(flying.popleft())
    times = latency(seconds)
    assert times
    return times


def _connected_router(roles: Sequence[Role], rng: random.Random) -> Router:
    router = Router("cache-aware")
    for role in roles:
        index = router.nodes.join(is_pool=role == "pool")
        offer = KvOffer(
            node=index + 1,
            role=role,
            fingerprint=_FINGERPRINT,
            block_bytes=2 << 20,
            blocks=ENGINE_BLOCKS,
            entries=ENGINE_BLOCKS,
            serves=True,
            pulls=True,
            attention_parity=26_000,
        )
        router.nodes.reset(index, offer)
        counts = {"running": rng.randint(1, 32), "free_blocks": rng.randint(600, ENGINE_BLOCKS)}
        status = Status(**dict.fromkeys(Status.__struct_fields__, 0) | counts)
        load = Load(picoseconds_per_work=rng.randint(1900, 2100), step_ns=10_000_000)
        router.nodes.observe(index, status, load, 0.0)
    for index in range(ENGINES):
        router.nodes.set_sources(index, set(range(1, len(roles) + 1)) - {index + 1})
    return router
