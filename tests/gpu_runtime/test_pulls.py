"""Engine processes pull KV blocks from each other, and their logprobs stay bit-identical."""

import asyncio
import itertools
import struct
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

import pytest

from hostless._native import lib
from hostless.ringbuf.records import BLOCK_TOKENS, MAX_TOP_LOGPROBS, End
from support.links import PATIENCE, request, until
from support.numerics import random_ids
from support.peers import connected_peer
from support.processes import Engine, frozen, wait_until
from support.pulls import (
    assert_pulled,
    assert_same,
    cacheable,
    follow_a_prefill,
    pull_from_a_peer,
    recompute_behind_a_frozen_mover,
    sampled,
)
from support.relays import Relay

pytestmark = pytest.mark.slow

SMALL_POOL, SMALL_CAP = 512, 4  # in tokens, and in blocks
COMMON = ["--threads", 1, "--max-num-seqs", 4, "--max-num-batched-tokens", 64]
COMMON += ["--pull-timeout", PATIENCE, "--frontend-timeout", PATIENCE]
FLAGS = {
    "shm": ["--role", "prefill", "--pull-timeout", 0.1],
    "tcp": ["--fabric", "tcp", "--kv-cache-tokens", SMALL_POOL],
    "large": ["--role", "decode"],
    "small": ["--kv-cache-tokens", SMALL_POOL],
    # A mover keeps its first connection to a node, so each of these is met through one relay.
    "evicting": ["--fabric", "tcp", "--kv-cache-tokens", SMALL_POOL],
    "late": ["--fabric", "tcp"],
    "doomed": ["--fabric", "tcp"],
    "leaving": ["--shutdown-timeout", 0],
}
SEEDS = itertools.count()
both_fabrics = pytest.mark.parametrize("fabric", ["shm", "tcp"])


@pytest.fixture(scope="module")
def processes(tiny_model):
    """Gives the engine of a name in FLAGS, which is started when it is first asked for."""
    started = {}
    with ExitStack() as stack:

        def process(name):
            if name not in started:
                started[name] = stack.enter_context(Engine(tiny_model, *COMMON, *FLAGS[name]))
            return started[name]

        yield process
        assert not [name for name, each in started.items() if "Traceback" in each.output()]


@pytest.fixture
def between(processes):
    """Runs a scenario on a source and a destination that have met."""

    def run(source_name, destination_name, scenario, through=None):
        addresses = [processes(name).address for name in (source_name, destination_name)]

        async def main():
            async with AsyncExitStack() as stack:
                source, destination = [
                    await stack.enter_async_context(connected_peer(each)) for each in addresses
                ]
                await destination.meet(source, through and through.address)
                return await scenario(source, destination)

        return asyncio.run(main())

    return run


def new_prompt(tokens):
    return random_ids(tokens, seed=next(SEEDS))


@asynccontextmanager
async def delayed_copy(relay, source, destination, wanted):
    """The mover has read the sequences, and its first READ of the blocks is held on its way."""

    def reads_blocks(data):
        return struct.pack("II", lib.HL_READ, lib.HL_REGION_BLOCKS) in data

    relay.stalls_before = reads_blocks
    reply = destination.submit(wanted, source)
    await until(lambda: relay.stalled)
    try:
        yield reply
    finally:
        relay.resume()


async def cancel(reply, engine):
    reply.ticket.cancel()
    await until(lambda: engine.counters()["running"] == 0)
    assert engine.counters()["reserved_blocks"] > 0


@both_fabrics
def test_a_prefix_that_a_peer_holds_comes_in_one_pull(between, processes, fabric):
    wanted = sampled(new_prompt(500))
    growth = between(fabric, "large", lambda *pair: pull_from_a_peer(*pair, wanted))
    assert growth["pulls"] == 1
    assert f"from {processes(fabric).address} by {fabric}" in processes("large").output()


@both_fabrics
def test_a_small_pool_pulls_in_instalments(between, fabric):
    wanted = sampled(new_prompt(24 * BLOCK_TOKENS + 1))
    growth = between(fabric, "small", lambda *pair: pull_from_a_peer(*pair, wanted))
    assert growth["pulls"] == 24 // SMALL_CAP


@pytest.mark.parametrize(("fabric", "other"), [("shm", "tcp"), ("tcp", "shm")])
def test_a_decode_engine_follows_a_running_prefill(between, processes, fabric, other):
    wanted = sampled(new_prompt(25 * BLOCK_TOKENS))

    async def scenario(source, destination):
        async with connected_peer(processes(other).address) as third:
            whole = await third.submit(wanted)
        assert_same(await follow_a_prefill(source, destination, wanted), whole)

    between(fabric, "large", scenario)


def test_a_source_whose_host_is_frozen_still_serves_its_blocks(between, processes):
    async def scenario(source, destination):
        with frozen(processes("shm").host):
            await pull_from_a_peer(source, destination, sampled(new_prompt(200)))
            await follow_a_prefill(source, destination, sampled(new_prompt(200)))

    between("shm", "large", scenario)


def test_with_its_own_host_frozen_an_engine_recomputes_and_gets_its_blocks_back(between, processes):
    async def scenario(source, destination):
        with frozen(processes("shm").host):
            await recompute_behind_a_frozen_mover(source, destination, sampled(new_prompt(200)))
            later = sampled(new_prompt(300))
            whole = await source.submit(later)
            assert_same(await destination.submit(later, source), whole)
        await until(destination.holds_nothing)

    between("large", "shm", scenario)


def test_only_written_blocks_of_a_cancelled_prefill_hit(between):
    wanted = sampled(new_prompt(2040))

    async def scenario(source, destination):
        async with source.counting() as prefilled:
            before = source.counters()["computed_tokens"]
            scored = request(wanted.prompt, 1, score_prompt=True, logprobs=MAX_TOP_LOGPROBS)
            reply = source.submit(scored)
            await asyncio.sleep(0)
            # This blocks the event loop, so the unread events stop the prefill part of the way.
            wait_until(lambda: source.counters()["computed_tokens"] > before)
            reply.ticket.cancel()
        written = prefilled["computed_tokens"] // BLOCK_TOKENS
        assert 0 < written < cacheable(wanted.prompt)
        async with destination.counting() as growth:
            pulled = await destination.submit(wanted, source)
        assert_pulled(growth, destination, wanted, written)
        assert growth["missed_pulls"] == 1
        again = await source.submit(wanted)
        assert again.final.cached_tokens == written * BLOCK_TOKENS
        return pulled, again

    pulled, again = between("shm", "large", scenario)
    assert_same(pulled, again)


def test_a_block_that_the_source_reuses_during_the_copy_is_a_miss(between, processes):
    wanted = sampled(new_prompt(200))

    async def scenario(source, destination):
        whole = await source.submit(wanted)
        async with destination.counting() as growth:
            async with delayed_copy(relay, source, destination, wanted) as reply:
                for _ in range(2):
                    await source.submit(request(new_prompt(SMALL_POOL), 0))
            assert_same(await reply, whole)
        assert (growth["rejected_blocks"], growth["missed_pulls"]) == (cacheable(wanted.prompt), 1)
        assert_pulled(growth, destination, wanted, 0)

    with Relay(processes("evicting")) as relay:
        between("evicting", "large", scenario, relay)


def test_a_copy_that_lands_after_its_cancel_harms_no_other_request(between, processes):
    cancelled, other = sampled(new_prompt(200)), sampled(new_prompt(SMALL_POOL - 6))

    async def scenario(source, destination):
        await source.submit(cancelled)
        whole = await source.submit(other)
        async with delayed_copy(relay, source, destination, cancelled) as reply:
            await cancel(reply, destination)
            assert_same(await destination.submit(other), whole)  # in every block that is free
        await until(destination.holds_nothing)
        cached = await destination.submit(other)
        assert cached.final.cached_tokens == cacheable(other.prompt) * BLOCK_TOKENS
        assert_same(cached, whole)

    with Relay(processes("late")) as relay:
        between("late", "small", scenario, relay)


def test_all_blocks_return_if_the_source_is_killed_after_a_cancel(between, processes):
    wanted, doomed = sampled(new_prompt(200)), processes("doomed")

    async def scenario(source, destination):
        whole = await source.submit(wanted)
        async with (
            destination.counting() as growth,
            delayed_copy(relay, source, destination, wanted) as reply,
        ):
            await cancel(reply, destination)
            doomed.process.kill()
            doomed.finish()
        assert (growth["failed_connections"], growth["pulled_blocks"]) == (1, 0)
        assert_same(await destination.submit(wanted, source), whole)

    with Relay(doomed) as relay:
        between("doomed", "small", scenario, relay)


def test_a_refusal_after_the_prefill_leaves_nothing_held_and_matches_the_limit(between):
    prompt = new_prompt(500)

    async def scenario(source, destination):
        assert destination.link.engine.limits.kv_cache_tokens == SMALL_POOL
        async with source.counting(), destination.counting() as growth:
            await source.submit(request(prompt, 0))
            refused = await destination.submit(sampled(prompt, SMALL_POOL + 1 - 500), source)
        assert (refused.final.reason, growth["pulls"]) == (End.TOO_LARGE, 0)
        longest = await destination.submit(sampled(prompt, SMALL_POOL - 500), source)
        assert (longest.final.reason, longest.final.cached_tokens) == (End.LENGTH, 496)

    between("shm", "small", scenario)


def test_two_copies_whose_prefixes_fit_together_and_whose_prompts_do_not(between):
    requests = [sampled(new_prompt(400)) for _ in range(2)]

    async def scenario(source, destination):
        wholes = [await source.submit(each) for each in requests]
        async with destination.counting() as growth:
            replies = [destination.submit(each, source, blocks=12) for each in requests]
            for reply, whole in zip(replies, wholes, strict=True):
                assert_same(await reply, whole)
        assert (growth["pulled_blocks"], growth["abandoned_pulls"]) == (24, 0)

    between("shm", "small", scenario)


def test_an_engine_stops_cleanly_in_the_middle_of_a_pull(between, processes):
    leaving = processes("leaving")

    async def scenario(source, destination):
        destination.submit(sampled(new_prompt(200)), source, follows=True)
        await until(lambda: destination.counters()["reserved_blocks"])
        leaving.process.terminate()
        assert leaving.finish() == 0

    between("tcp", "leaving", scenario)
