"""Masks through real links: mask slots, requests that come back, and earlier releases."""

import asyncio

import msgspec
import pytest

from hostless.frontends.fleet.fleet import Fleet
from hostless.nic import dial
from hostless.nic.address import Address
from hostless.nic.ticket import MasksUnsupported
from hostless.ringbuf.mask import mask_bytes
from hostless.ringbuf.records import End
from hostless.testbed.tiny_models import VOCAB_SIZE
from support.links import KEY, PATIENCE, Reply, all_free, connected, request, until
from support.masks import Guided, guide, scattered

RULE = scattered(VOCAB_SIZE)


def masked(seed, max_tokens=6):
    return request([5, 6], max_tokens, temperature=1.0, seed=seed, logprobs=0, masked=True)


def unwritten(_):
    return None


@pytest.fixture
def welcomes_with(monkeypatch):
    """Changes fields of the `slot` that a frontend is told of."""

    def change(**fields):
        connection = dial.Connection
        monkeypatch.setattr(
            dial,
            "Connection",
            lambda *given: connection(*given[:2], msgspec.structs.replace(given[2], **fields)),
        )

    return change


def test_every_fabric_gives_the_same_tokens_to_more_requests_than_mask_slots(engine):
    requests = [masked(seed) for seed in range(100)]
    near, far = (guide(engine, RULE, *requests, fabric=fabric) for fabric in ("shm", "tcp"))
    assert [reply.outputs for reply in near] == [reply.outputs for reply in far]
    assert all(len(reply.ids) == 6 and reply.obeys(RULE) for reply in near)


@pytest.mark.parametrize("fabric", ["shm", "tcp"])
def test_those_that_wait_for_a_mask_slot_keep_their_order_and_hold_up_no_other(
    engine, welcomes_with, fabric
):
    async def run():
        async with connected(engine.address, fabric=fabric) as link:
            holder = Guided(link, masked(0), unwritten)
            first, cancelled, last = (Guided(link, masked(seed), RULE) for seed in (1, 2, 3))
            assert len((await Reply(link, request([5], 20))).ids) == 20
            assert not any(reply.tokens for reply in (holder, first, cancelled, last))

            cancelled.ticket.cancel()
            holder.ticket.cancel()
            holder.write(2, [0])  # too late to reach the slot's next owner
            await last.started.wait()
            assert first.final is not None
            await last
            assert all(len(reply.ids) == 6 and reply.obeys(RULE) for reply in (first, last))
            assert holder.tokens == cancelled.tokens == []
            await until(lambda: all_free(link))

    welcomes_with(mask_slots=1)
    asyncio.run(run())


@pytest.mark.slow
def test_requests_whose_masks_are_overdue_make_way_and_then_go_on(engine):
    requests = [masked(seed) for seed in range(4)]  # one for each seat
    timely = guide(engine, RULE, *requests)

    async def run():
        async with connected(engine.address) as link:
            stalled = [Guided(link, r, lambda at: RULE(at) if at < 4 else None) for r in requests]
            await until(lambda: all(len(reply.ids) == 2 for reply in stalled))
            before = link.status().preemptions
            assert len((await Reply(link, request([5], 3))).ids) == 3
            assert link.status().preemptions > before
            for reply in stalled:
                reply.rule = RULE
                reply.write(4, RULE(4))
            return [(await reply).outputs for reply in stalled]

    assert asyncio.run(run()) == [reply.outputs for reply in timely]


def test_a_mask_is_copied_and_one_of_the_wrong_size_is_refused(engine):
    async def run():
        async with connected(engine.address, fabric="tcp") as link:
            reply = Reply(link, masked(0, 1))
            bits = bytearray(mask_bytes(VOCAB_SIZE))
            with pytest.raises(ValueError, match=f"has {len(bits)} bytes"):
                reply.ticket.write_mask(2, bits[:-4])
            bits[1] = 0b100
            reply.ticket.write_mask(2, bits)
            bits[1] = 0b1000
            return (await reply).ids

    assert asyncio.run(run()) == [10]


@pytest.mark.parametrize("links", [1, 2])
def test_an_engine_without_mask_slots_refuses_masked_requests_alone(engine, welcomes_with, links):
    async def run():
        port = Address.parse(engine.address).port
        hosts = ["127.0.0.1", "localhost"][:links]
        fleet = Fleet([Address(host, port) for host in hosts], KEY, PATIENCE)
        try:
            await fleet.open(PATIENCE)
            with pytest.raises(MasksUnsupported, match="without structured output; upgrade it"):
                Reply(fleet, masked(0))
            assert (await Reply(fleet, request([5], 3))).final.reason is End.LENGTH
        finally:
            await fleet.close()

    welcomes_with(mask_slots=0, mask_bytes=0)
    asyncio.run(run())
