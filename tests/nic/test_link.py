"""Requests through real links to a real engine."""

import asyncio
import ctypes
import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from hostless.nic import link as link_module
from hostless.nic import shm
from hostless.nic.ticket import LinkDown, QueueFull
from hostless.ringbuf.records import End
from hostless.testbed.tiny_models import VOCAB_SIZE
from support.clients import ENDLESS
from support.links import Reply, all_free, connected, generate, request, until
from support.processes import Engine, frozen, wait_until


def prompt(seed, length):
    return random.Random(seed).choices(range(VOCAB_SIZE), k=length)


@pytest.fixture(params=["shm", "tcp"])
def fabric(request):
    return request.param


@asynccontextmanager
async def observed(engine, fabric):
    """A link, and one by shm, whose status page is never behind the other's events."""
    async with connected(engine.address, fabric=fabric) as link, connected(engine.address) as near:
        yield link, near


def test_frontends_share_a_prefix_cache_within_a_tenant_only(engine):
    def cached(tenant):
        return generate(engine, request(prompt(1, 70), 1, tenant=tenant))[0].final.cached_tokens

    assert [cached(tenant) for tenant in ["a", "a", "b", "", "b", "a\0"]] == [0, 64, 0, 0, 64, 0]


def test_more_requests_than_credits_all_finish_alike_on_two_links(engine, fabric):
    async def run():
        async with observed(engine, fabric) as (one, two):
            pairs = [
                [Reply(link, request(prompt(n, 3), 2, logprobs=1)) for link in (one, two)]
                for n in range(300)
            ]
            for first, second in pairs:
                assert (await first).outputs == (await second).outputs
                assert first.final.reason is End.LENGTH
            assert all_free(two)

    asyncio.run(run())


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (request([1, VOCAB_SIZE], 1), End.INVALID),
        (request([2**32 - 1, *prompt(0, 100_000)], 1), End.INVALID),
        (request([1], 1, stop_ids=[VOCAB_SIZE]), End.INVALID),
        (request([1], 1, logit_bias={VOCAB_SIZE: 1.0}), End.INVALID),
        (request([], 1), End.INVALID),
        (request([1], 2**18), End.TOO_LARGE),
        (request([1] * 2**20, 1), End.TOO_LARGE),
    ],
)
def test_a_bad_request_fails_alone(engine, bad, reason):
    good = request([5, 6], 20)
    before, failed, after = generate(engine, good, bad, good)
    assert (failed.final.reason, failed.tokens) == (reason, [])
    assert before.ids == after.ids
    assert len(after.ids) == 20


@pytest.mark.parametrize("token", [-1, 2**32])
def test_an_id_that_no_record_can_hold_raises_and_spares_the_link(engine, token):
    async def run():
        async with connected(engine.address) as link:
            with pytest.raises(OverflowError):
                Reply(link, request([token], 1))
            assert (await Reply(link, request([5], 1))).final.reason is End.LENGTH

    asyncio.run(run())


def test_a_prompt_larger_than_the_command_ring_arrives_whole(engine, fabric):
    async def run():
        async with observed(engine, fabric) as (link, near):
            tokens = prompt(2, 100_000)
            # The device checks each id, so it must have read up to the last one to refuse it.
            refused = await Reply(link, request([*tokens, VOCAB_SIZE], 1))
            assert refused.final.reason is End.INVALID
            assert all_free(near)
            reply = Reply(link, request(tokens, 1))
            await until(lambda: near.status().running == 1)
            assert near.status().total_blocks - near.status().free_blocks == len(tokens) // 16
            reply.ticket.cancel()
            await until(lambda: all_free(near))

    asyncio.run(run())


def test_a_cancel_at_any_stage_frees_everything(engine, fabric):
    async def run():
        async with observed(engine, fabric) as (link, near):
            decoding = Reply(link, request([5], ENDLESS))
            await decoding.started.wait()
            prefilling = Reply(link, request(prompt(3, 40_000), 1))
            await until(lambda: near.status().running == 2)
            waiting = Reply(link, request([6], ENDLESS, priority=1))
            await until(lambda: near.status().waiting == 1)
            with frozen(engine.device):
                in_the_ring = Reply(link, request([7], ENDLESS))
                half_sent = Reply(link, request(prompt(4, 100_000), 1))
                unsent = Reply(link, request([8], ENDLESS))
                replies = [unsent, half_sent, in_the_ring, waiting, prefilling, decoding]
                for reply in 2 * replies:
                    reply.ticket.cancel()
                heard = len(decoding.tokens)
            assert (await Reply(link, request([9], 3))).final.reason is End.LENGTH
            assert all_free(near)
            assert [len(reply.tokens) for reply in replies] == [0, 0, 0, 0, 0, heard]
            assert not any(reply.final for reply in replies)

    asyncio.run(run())


def test_random_cancels_leave_the_other_replies_unchanged(engine, fabric):
    requests = [request(prompt(n % 7, 1 + n % 50), 12, logprobs=0) for n in range(200)]
    expected = generate(engine, *requests)

    async def run():
        chance = random.Random(0)
        async with observed(engine, fabric) as (link, near):
            replies = [Reply(link, each) for each in requests]
            doomed = chance.sample(replies, 100)
            for reply in doomed:
                reply.ticket.cancel()
                await asyncio.sleep(chance.choice([0, 0.001]))
            for reply, alone in zip(replies, expected, strict=True):
                if reply not in doomed:
                    assert (await reply).outputs == alone.outputs
            await until(lambda: all_free(near))

    asyncio.run(run())


def test_a_listener_that_raises_loses_only_its_own_request(engine):
    class Faulty(Reply):
        def on_token(self, token):
            raise RuntimeError

    async def run():
        async with connected(engine.address) as link:
            faulty, sound = Faulty(link, request([5], ENDLESS)), Reply(link, request([5], 20))
            assert (await faulty).final.reason is End.CANCELLED
            assert len((await sound).ids) == 20
            await until(lambda: all_free(link))

    asyncio.run(run())


def test_the_queue_is_bounded_and_closing_ends_all_that_is_in_it(engine, fabric):
    async def run():
        replies = []
        async with connected(engine.address, fabric=fabric) as link:

            def flood():
                for _ in range(2 * link_module.MOST_QUEUED_REQUESTS):
                    replies.append(Reply(link, request([5], ENDLESS)))

            with pytest.raises(QueueFull):
                flood()
        assert {reply.final.reason for reply in replies} == {End.LINK_LOST}
        with pytest.raises(LinkDown):
            Reply(link, request([5], 1))

    asyncio.run(run())


@pytest.mark.slow
def test_a_tiny_pool_finishes_long_outputs_and_refuses_what_cannot_fit(tiny_model):
    requests = [request(prompt(n, 10), 240, logprobs=0) for n in range(12)]
    with Engine(tiny_model, "--threads", 1, "--kv-cache-tokens", 256) as small:
        too_large, *replies = generate(small, request(prompt(0, 256), 1), *requests)
        assert too_large.final.reason is End.TOO_LARGE
        assert small.status().preemptions > 0
        for each, reply in zip(requests, replies, strict=True):
            assert len(reply.tokens) == 240
            assert reply.outputs == generate(small, each)[0].outputs


@pytest.mark.slow
def test_the_heartbeat_goes_on_while_python_holds_the_gil(tiny_model):
    async def run(engine):
        async with observed(engine, "tcp") as links:
            ctypes.PyDLL(None).sleep(4)  # a PyDLL keeps the GIL during its calls
            for link in links:
                assert (await Reply(link, request([5], 3))).final.reason is End.LENGTH

    with Engine(tiny_model, "--frontend-timeout", 2) as engine:
        asyncio.run(run(engine))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fabric", "scored", "count"),
    [("shm", False, 2), ("shm", True, 2), ("tcp", False, 4)],  # a courier holds events too
    ids=["generating", "scoring", "courier"],
)
def test_a_frontend_that_reads_nothing_harms_no_other_and_its_requests_resume(
    tiny_model, fabric, scored, count
):
    lengths = (1500, 20) if scored else (20, 1500)
    fields = {"logprobs": 20, "temperature": 1.0, "presence_penalty": 0.5, "score_prompt": scored}
    requests = [request(prompt(n, lengths[0]), lengths[1], seed=n, **fields) for n in range(count)]

    def meanwhile(engine, link):
        def paused():
            steps = link.status().steps
            beat = link.status().heartbeat
            wait_until(lambda: link.status().heartbeat > beat + 3)
            return link.status().steps == steps > 0

        def gave_way():  # only if both ran at once, which a busy machine may prevent
            others = generate(engine, *[request([5], 300)] * 2)
            assert [len(other.ids) for other in others] == [300, 300]
            return link.status().preemptions > 0

        wait_until(paused, "the event ring to fill")
        assert link.status().running > 0
        wait_until(gave_way, "a preemption")

    async def run(engine):
        async with observed(engine, fabric) as (link, near):
            replies = [Reply(link, each) for each in requests]
            with ThreadPoolExecutor(1) as thread:  # waiting for it blocks this loop
                thread.submit(meanwhile, engine, near).result()
            return [await reply for reply in replies]

    with Engine(tiny_model, "--threads", 1, "--max-num-seqs", 2) as engine:
        resumed = asyncio.run(run(engine))
        for each, reply in zip(requests, resumed, strict=True):
            assert (reply.final.reason, reply.final.cached_tokens) == (End.LENGTH, 0)
            assert reply.outputs == generate(engine, each)[0].outputs


@pytest.mark.slow
def test_reconnecting_outlasts_a_shortage_of_descriptors(tiny_model, monkeypatch):
    async def short_of_descriptors(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def run(first):
        async with connected(first.address) as link:
            monkeypatch.setattr(shm, "connect", short_of_descriptors)
            first.host.kill()
            first.finish()
            with Engine(tiny_model, "--listen", first.address):
                await until(lambda: "ulimit -n" in (link.problem() or ""))
                monkeypatch.undo()
                await until(lambda: link.problem() is None)
                assert len((await Reply(link, request([5], 3))).ids) == 3

    with Engine(tiny_model) as engine:
        asyncio.run(run(engine))
