"""The simulated pool repeats the rules of the real one, so the two must keep the same blocks."""

import random
from contextlib import closing
from types import SimpleNamespace

from hostless._native import lib
from hostless.bench.simulator.frontend import Frontend
from hostless.bench.simulator.world import World
from hostless.kvfabric.pool.catalogue import Catalogue
from hostless.kvfabric.pool.follower import Follower
from hostless.kvfabric.pool.intake import Intake
from hostless.ringbuf.records import Request, Sampling
from hostless.ringbuf.status import BlockChange
from support.simulated import cluster, request, workload

BLOCKS = 40


def split(names):
    return [names[at : at + 16] for at in range(0, len(names), 16)]


def serve(frontend, names):
    """A prompt that takes one step, and then time for the pool to copy it."""
    over, world = [], frontend.world
    prompt = Request(prompt=[0] * len(names), max_tokens=0, sampling=Sampling(seed=0))
    frontend.dispatchers[0].submit(prompt, SimpleNamespace(on_final=lambda _: None), names=names)
    frontend.dispatchers[0].send()
    world.call_at(world.now + 9, lambda: over.append(True))
    while not over:
        for news in world.advance():
            frontend.hear(news)


def land_every_pull(intake):
    while intake.waiting:
        intake.post({1})
        for pull in intake.page.native.pulls:
            pull.report = (pull.order << 32) + lib.HL_PULL_ENDED + pull.count
        intake.collect()


def test_the_real_pool_keeps_the_same_blocks():
    draw = random.Random(0)
    load = workload(*(request(0, draw.randrange(20), 16 * draw.randint(1, 6)) for _ in range(300)))
    layout = cluster("both", pool_blocks=[BLOCKS], kv_cache_tokens=320, max_model_len=128)
    with (
        closing(World(layout)) as world,
        closing(Catalogue(BLOCKS, 0)) as catalogue,
        closing(Intake(catalogue, 4096, None)) as intake,
    ):
        frontend, follower = Frontend(layout, world), Follower(intake, lambda: None)
        follower.on_reset(SimpleNamespace(node=1, serves=True, role="both"))
        held, seen = set(), set()
        for names in load.names:
            serve(frontend, names)
            engine, pool = world.look(0), world.look(1)
            follower.on_changes([BlockChange(False, name) for name in split(engine.removed)])
            follower.on_changes([BlockChange(True, name) for name in split(engine.stored)])
            land_every_pull(intake)
            held = held.difference(split(pool.removed)).union(split(pool.stored))
            seen.update(split(names))
            assert held == set(filter(catalogue.holds, seen))
    assert len(seen) > 2 * len(held) == 2 * BLOCKS
