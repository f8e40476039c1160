import asyncio
import errno
import functools
import logging
import math
import random
import threading
from types import SimpleNamespace

import pytest

from hostless.errors import HostlessError
from hostless.kvfabric.pool import fetches, spill, wants
from hostless.kvfabric.pool.catalogue import DISK, MEMORY
from hostless.kvfabric.pool.follower import Follower
from hostless.kvfabric.pool.store import Store
from hostless.kvfabric.pool.tiers import Tiers
from hostless.ringbuf.status import BlockChange
from support.links import PATIENCE
from support.pools import BLOCK_BYTES, chain, reopened, rigged


class SlowStore(Store):
    """Its reads and writes wait while their gate is shut."""

    def __init__(self, path):
        super().__init__(path, BLOCK_BYTES)
        self.gate, self.error, self.writes = threading.Event(), None, 0
        self.gate.set()

    def write(self, *args):
        self.writes += 1
        assert self.gate.wait(PATIENCE)
        if self.error:
            raise OSError(self.error, "it failed")
        super().write(*args)

    def read(self, *args):
        assert self.gate.wait(PATIENCE)
        return super().read(*args)


@pytest.fixture
def store(tmp_path):
    return SlowStore(tmp_path / "store")


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


A, B, C = (chain(label, 12) for label in "abc")


@in_a_loop
async def test_heads_are_pulled_first_and_evicted_last():
    async with rigged(16) as rig:
        await rig.take_in(A)
        await rig.take_in(B)
        assert rig.pulled == A + B
        assert rig.in_memory(A + B) == A[:4] + B


@in_a_loop
async def test_of_a_prompt_longer_than_either_tier_the_head_stays(store):
    async with rigged(8, store, 16) as rig:
        await rig.take_in(long := chain("long", 60))
        assert rig.held(long)[:12] == long[:12]


@in_a_loop
async def test_blocks_that_the_engine_has_evicted_do_not_lose_the_rest_or_any_room():
    async with rigged(64) as rig:
        rig.gone = {A[0], A[5], A[6], A[11]}
        await rig.take_in(A)
        assert rig.in_memory(A) == [one for one in A if one not in rig.gone]
        await rig.take_in(many := chain("many", 64))
        assert rig.in_memory(many) == many


@in_a_loop
async def test_a_block_that_two_engines_hold_is_pulled_once_though_the_first_pull_fails():
    async with rigged(256) as rig:
        rig.offer(A, node=1)
        rig.offer(A, node=2)
        assert rig.catalogue.load.pulls == 1
        del rig.tiers.intake.wants[1]
        rig.gone = set(A)
        rig.move()
        rig.gone = set()
        await rig.until(lambda: rig.catalogue.status.waiting == 0)
        assert rig.pulled == rig.in_memory(A) == A


@in_a_loop
async def test_a_frozen_engine_holds_up_no_other():
    async with rigged(32) as rig:
        rig.frozen = {1}
        rig.offer(A, node=1)
        rig.offer(B, node=2)
        await rig.until(lambda: rig.in_memory(B) == B)


@in_a_loop
async def test_an_engine_that_evicts_a_block_unwants_it_or_makes_the_pools_copy_recent():
    async with rigged(24) as rig:
        await rig.take_in(A)
        await rig.take_in(B)
        follower = Follower(rig.tiers.intake, rig.tiers.turn)
        follower.on_reset(SimpleNamespace(node=2, serves=True, role="both"))
        changes = [BlockChange(True, one) for one in C]
        follower.on_changes(changes + [BlockChange(False, one) for one in C[4:] + A[::-1]])
        await rig.until(lambda: rig.catalogue.status.waiting == 0)
        assert rig.held(A + B + C) == A + B[:8] + C[:4]


def test_the_queue_for_an_engine_drops_its_oldest_at_the_bound(monkeypatch):
    monkeypatch.setattr(wants, "MOST_WANTED", 24)
    queue = wants.Wants()
    for names in (A, B, C):
        queue.add(names)
    assert (len(queue), queue.first().names) == (24, B)


@in_a_loop
async def test_a_burst_far_larger_than_memory_all_reaches_the_disk_and_comes_back(store):
    chains = [chain(label, 8) for label in range(20)]
    async with rigged(8, store, 200) as rig:
        await rig.take_in([one for names in chains for one in names])
        for names in chains:
            assert await rig.tiers.fetches.fetch([*names, A[0], names[0]]) == 8
            assert rig.in_memory(names) == names
        assert await rig.tiers.fetches.fetch(chains[0] + chains[1]) == 8
        assert store.writes == 160


@in_a_loop
async def test_a_restart_keeps_the_order_of_use(store):
    async with rigged(64, store, 24) as rig:
        await rig.take_in(A)
        await rig.take_in(B)
        await rig.tiers.fetches.fetch(A)
    async with rigged(64, store, 24) as rig:
        await rig.take_in(C[:4])
        assert rig.held(A + B + C) == A + B[:8] + C[:4]


@in_a_loop
async def test_a_damaged_block_ends_the_prefix_and_is_pulled_again(store):
    async with rigged(64, store, 24) as rig:
        await rig.take_in(A)
    with open(store.path / "blocks", "r+b") as blocks:
        blocks.seek(5 * BLOCK_BYTES + 9)
        blocks.write(b"rot")
    async with rigged(64, store, 24) as rig:
        assert await rig.tiers.fetches.fetch(A) == 5
        assert rig.held(A) == rig.in_memory(A) == A[:5] + A[6:]
        await rig.take_in(A)
        assert (rig.pulled, await rig.tiers.fetches.fetch(A)) == ([A[5]], 12)


@in_a_loop
async def test_fetched_blocks_are_kept_from_new_ones_for_a_while(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(fetches, "time", SimpleNamespace(monotonic=lambda: now[0]))
    async with rigged(16) as rig:
        await rig.take_in(A[:8])
        assert await rig.tiers.fetches.fetch(A) == 8
        await rig.take_in(B + C)
        assert rig.in_memory(A) == A[:8]
        now[0] += fetches.KEEP_SECONDS
        await rig.take_in(chain("later", 16))
        assert rig.in_memory(A) == []


@in_a_loop
async def test_a_hung_disk_holds_up_neither_pulls_nor_fetches_nor_the_stop(store, monkeypatch):
    async with rigged(32, store, 100) as rig:
        await rig.take_in(A)
    monkeypatch.setattr(spill, "STALL_SECONDS", 0.01)
    monkeypatch.setattr(fetches, "FETCH_SECONDS", 0.01)
    async with rigged(32, store, 100) as rig:
        store.gate.clear()
        assert await rig.tiers.fetches.fetch(A) == 0
        rig.offer(chain("many", 50))
        rig.offer(B)
        await rig.until(lambda: rig.in_memory(B) == B)
        assert await rig.tiers.fetches.fetch(B) == 12
        assert not await rig.tiers.finish(0.01)
        store.gate.set()
    assert set(A + B) <= set(reopened(store.path, 100)[1].values())


@in_a_loop
async def test_a_write_error_is_logged_once_costs_one_batch_and_passes(store, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(spill, "RETRY_SECONDS", 0.001)
    async with rigged(64, store, 24) as rig:
        await rig.take_in(A + B)
        store.error = errno.EIO
        rig.offer(C)
        await rig.until(lambda: store.writes > 60)
        assert await rig.tiers.fetches.fetch(C) == 12
        assert sum(rig.catalogue.find(DISK, one) is not None for one in A + B) >= 18
        store.error = None
        await rig.until(lambda: rig.catalogue.status.waiting == 0)
    assert set(C) <= set(reopened(store.path, 24)[1].values())
    assert [record.message.split()[0] for record in caplog.records] == ["Cannot", "Writing"]


@pytest.mark.parametrize("seed", range(4))
@in_a_loop
async def test_under_random_pulls_and_fetches_bytes_stay_right_and_nothing_leaks(
    store, monkeypatch, seed
):
    monkeypatch.setattr(fetches, "KEEP_SECONDS", 0.002)
    rng = random.Random(seed)
    chains = [chain(label, rng.randrange(1, 14)) for label in range(12)]
    everything = [one for names in chains for one in names]
    async with rigged(16, store, 40) as rig:

        async def fetch(names):
            ready = await rig.tiers.fetches.fetch(names)
            assert rig.in_memory(names[:ready]) == names[:ready]

        async with asyncio.TaskGroup() as group:
            for _ in range(200):
                rig.gone = set(rng.sample(everything, 5))
                rig.offer(rng.choice(chains), node=rng.randrange(1, 4))
                group.create_task(fetch(rng.choice(chains)))
                rig.move()
                await asyncio.sleep(rng.choice([0, 0, 0.001]))
                rig.in_memory(everything)
        await rig.until(lambda: rig.catalogue.status.waiting == 0 and rig.tiers.fetches.idle)
        assert len(rig.catalogue.take(DISK, 40)) == 40
        monkeypatch.setattr(fetches, "time", SimpleNamespace(monotonic=lambda: math.inf))
        rig.tiers.fetches.expire()
        assert len(rig.catalogue.take(MEMORY, 16)) == 16


@pytest.mark.parametrize(("memory", "flag"), [(3, "--memory"), (4, "--disk-size")])
def test_a_tier_of_fewer_than_four_blocks_is_refused(store, memory, flag):
    with pytest.raises(HostlessError, match=f"^{flag} holds fewer than 4 .* 256 bytes each"):
        Tiers(BLOCK_BYTES, memory * BLOCK_BYTES, store, 4 * BLOCK_BYTES)
