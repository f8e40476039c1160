"""A watcher on a real engine process."""

import asyncio
import itertools
import random
from array import array
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from hostless.kvfabric.block_names import BlockNames
from hostless.kvfabric.node_reader import LOG_ENTRIES
from hostless.kvfabric.watcher import Watcher
from hostless.nic.address import Address
from hostless.nic.fabric_options import FabricOptions
from support.links import KEY, PATIENCE, generate, request, until
from support.processes import Engine, frozen

FLAGS = ["--threads", 1, "--max-model-len", 512, "--kv-cache-tokens", 2048, "--max-num-seqs", 4]
SEEDS = itertools.count()


@pytest.fixture(scope="module")
def engine(tiny_model):
    with Engine(tiny_model, *FLAGS) as started:
        yield started


class Copy:
    """A listener."""

    def __init__(self):
        self.names, self.resets, self.looks = set(), [], 0

    def on_reset(self, offer):
        self.names.clear()
        self.resets.append(offer and offer.node)

    def on_held(self, names):
        self.names.update(names)

    def on_changes(self, changes):
        for change in changes:
            (self.names.add if change.stored else self.names.discard)(change.name)

    def on_look(self):
        self.looks += 1


@asynccontextmanager
async def watching(engine, fabric="auto", silence_seconds=PATIENCE):
    copy, options = Copy(), FabricOptions(fabric=fabric)
    address = Address.parse(engine.address)
    watcher = Watcher(address, KEY, options, None, copy, silence_seconds=silence_seconds)
    watcher.start()
    try:
        async with asyncio.timeout(PATIENCE):
            await until(lambda: watcher.offer)
            await watcher.look()
            yield watcher, copy
    finally:
        await watcher.close()


def fill(engine, prompts, blocks):
    """Blocks the caller's loop, so that its watcher sees nothing meanwhile. Gives the last."""
    tokens = [random.Random(next(SEEDS)).choices(range(256), k=16 * blocks) for _ in range(prompts)]
    with ThreadPoolExecutor(1) as thread:
        # Prompts that arrive together may be computed in any order.
        for group in filter(None, (tokens[:-1], tokens[-1:])):
            thread.submit(generate, engine, *(request(each, 1) for each in group)).result()
    return tokens[-1]


def names_of(watcher, tokens):
    naming = BlockNames(KEY, watcher.offer.fingerprint)
    names = naming.blocks(naming.tenant(""), array("I", tokens))
    return {names[at : at + 16] for at in range(0, len(names), 16)}


async def assert_complete(engine, watcher, copy, prompt):
    await watcher.look()
    assert copy.names >= names_of(watcher, prompt)
    assert len(copy.names) == watcher.status.cached_blocks
    async with watching(engine) as (_, snapshot):
        assert copy.names == snapshot.names


@pytest.mark.parametrize("fabric", ["shm", "tcp"])
def test_it_knows_what_was_stored_before_it_came_and_follows_evictions(engine, fabric):
    early = fill(engine, 1, 20)

    async def run():
        async with watching(engine, fabric) as (watcher, copy):
            assert copy.names >= names_of(watcher, early)
            await assert_complete(engine, watcher, copy, fill(engine, 10, 20))
            assert not copy.names & names_of(watcher, early)
            assert copy.resets == [watcher.offer.node]
            assert watcher.load.picoseconds_per_work > 0

    asyncio.run(run())


@pytest.mark.slow
def test_it_starts_over_when_the_log_has_lapped_it(engine):
    async def run():
        async with watching(engine) as (watcher, copy):
            head = watcher.status.block_log_head
            prompt = fill(engine, LOG_ENTRIES // 2 // 8 + 20, 8)
            await assert_complete(engine, watcher, copy, prompt)
            assert watcher.status.block_log_head - head > LOG_ENTRIES
            assert copy.resets == [watcher.offer.node] * 2

    asyncio.run(run())


def test_it_looks_ever_less_often_at_an_idle_node(engine):
    async def run():
        async with watching(engine) as (_, copy):
            before = copy.looks
            await asyncio.sleep(0.6)
            assert copy.looks - before < 15

    asyncio.run(run())


@pytest.mark.parametrize(("fabric", "process"), [("shm", "device"), ("tcp", "host")])
def test_a_frozen_node_is_down_until_it_thaws(engine, fabric, process):
    prompt = fill(engine, 1, 4)

    async def run():
        async with watching(engine, fabric, silence_seconds=0.5) as (watcher, copy):
            names = names_of(watcher, prompt)
            with frozen(getattr(engine, process)):
                await until(lambda: watcher.offer is None)
                assert (copy.names, copy.resets[-1], watcher.status) == (set(), None, None)
            await until(lambda: copy.names >= names)

    asyncio.run(run())


@pytest.mark.slow
def test_a_restarted_node_has_a_new_id_and_none_of_its_old_names(tiny_model):
    async def run(engine):
        fill(engine, 1, 4)
        async with watching(engine) as (watcher, copy):
            old_id = watcher.offer.node
            engine.process.kill()
            await until(lambda: watcher.offer is None)
            assert not copy.names
            with Engine(tiny_model, *FLAGS, "--listen", engine.address) as restarted:
                prompt = fill(restarted, 1, 4)
                await until(lambda: copy.names)
                await watcher.look()
                assert copy.names == names_of(watcher, prompt)
                assert copy.resets == [old_id, None, watcher.offer.node]
                assert watcher.offer.node != old_id

    with Engine(tiny_model, *FLAGS) as engine:
        asyncio.run(run(engine))
