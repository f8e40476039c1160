"""Slots come back at once, and frontends that fail do not storm their engine."""

import asyncio
import random
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.options import DEFAULT_FRONTENDS
from hostless.nic import back_off
from hostless.nic import link as link_module
from hostless.nic.threads import finish_in_thread
from support.clients import ENDLESS
from support.links import PATIENCE, Reply, all_free, connected, request, until
from support.processes import Engine, frozen
from support.relays import Relay

FABRICS = ["shm", "tcp"]
# Past the authentication and the first test transfer, and within the second.
SMALL_PACKETS_ONLY = 2000


@pytest.fixture(scope="module")
def engine(long_model):
    """It never gives up on a silent frontend, so only a word from the frontend frees a slot."""
    with Engine(long_model, "--threads", 1, "--frontend-timeout", 100 * PATIENCE) as running:
        yield running


@pytest.fixture
def relay(engine):
    with Relay(engine) as running:
        running.passes_hang_ups = False
        yield running


@pytest.fixture
def pauses(monkeypatch):
    """Of back-off, which are noted and skipped."""
    noted = []

    async def sleep(seconds):
        noted.append(seconds)
        await asyncio.sleep(0.01)

    monkeypatch.setattr(back_off, "asyncio", SimpleNamespace(sleep=sleep))
    return noted


@pytest.mark.slow
def test_frontends_of_both_fabrics_join_and_leave_while_others_stream(engine):
    async def visit(number, expected):
        chance = random.Random(number)
        for _ in range(4):
            async with connected(engine.address, fabric=chance.choice(FABRICS)) as link:
                if chance.random() < 0.5:
                    Reply(link, request([number], ENDLESS))  # it leaves in the middle of this one
                assert (await Reply(link, request([5], 20, logprobs=1))).outputs == expected

    async def run():
        async with (
            connected(engine.address) as near,
            connected(engine.address, fabric="tcp") as far,
        ):
            expected = (await Reply(near, request([5], 20, logprobs=1))).outputs
            streams = [Reply(link, request([6], ENDLESS, temperature=1.0)) for link in (near, far)]
            await asyncio.gather(
                *(visit(number, expected) for number in range(DEFAULT_FRONTENDS // 2))
            )
            heard = max(len(stream.tokens) for stream in streams)
            await until(lambda: all(len(stream.tokens) > heard for stream in streams))
            assert streams[0].outputs[:heard] == streams[1].outputs[:heard]
            for stream in streams:
                assert stream.final is None
                stream.ticket.cancel()
            await until(lambda: all_free(near) and near.status().connections == 2)

    asyncio.run(run())


@pytest.mark.parametrize("fabric", FABRICS)
def test_a_farewell_frees_what_its_frontend_held(engine, relay, fabric):
    async def run():
        async with (
            connected(engine.address) as near,
            connected(relay.address, fabric=fabric) as link,
        ):
            await Reply(link, request([5], ENDLESS)).started.wait()
            # On tcp the host plays the NIC, so it has to run.
            with frozen(engine.host) if fabric == "shm" else nullcontext():
                await link.close()
                await until(lambda: all_free(near) and near.status().connections == 1)

    asyncio.run(run())


def test_a_failed_test_transfer_is_explained_and_withdraws_its_slot(engine, relay, pauses):
    async def run():
        async with connected(engine.address) as near:
            relay.byte_limit = SMALL_PACKETS_ONLY
            with pytest.raises(HostlessError, match=r"test transfer of 16,384 bytes by tcp.*MTU"):
                async with connected(relay.address, fabric="tcp"):
                    pass
            assert len(relay.sent) == 1 + len(pauses) == 1 + link_module.OPENING_RETRIES
            await until(lambda: near.status().connections == 1)

    asyncio.run(run())


@pytest.mark.parametrize("moment", ["before it is ready", "at its first request"])
def test_connections_that_fail_at_once_are_tried_ever_less_often_but_for_ever(
    relay, pauses, monkeypatch, moment
):
    longest_pauses = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]

    async def lose(link):
        await until(lambda: link.problem() is None)
        relay.drop()
        await Reply(link, request([5], 1))

    async def run():
        async with connected(relay.address, fabric="tcp") as link:
            if moment == "before it is ready":
                relay.byte_limit = 0
                await lose(link)
                await until(lambda: len(pauses) >= len(longest_pauses))
                relay.byte_limit = None
            else:
                for _ in longest_pauses:
                    await lose(link)
            await until(lambda: link.problem() is None)
            assert len(relay.sent) == 1 + len(pauses)
            assert all(
                longest / 2 < pause <= longest
                for pause, longest in zip(pauses, longest_pauses, strict=False)
            )

            # After a connection that has lasted, it starts afresh.
            monkeypatch.setattr(link_module, "LONGEST_BACK_OFF_SECONDS", 0)
            pauses.clear()
            await lose(link)
            await until(lambda: link.problem() is None)
            assert pauses[0] <= longest_pauses[0]
            assert len((await Reply(link, request([5], 3))).ids) == 3

    asyncio.run(run())


@pytest.mark.parametrize("stage", ["test transfer", "streaming"])
def test_a_frontend_closes_though_its_link_is_silent(relay, monkeypatch, stage):
    stalled = threading.Event()

    async def stall_first(call, hurry):
        relay.stall()
        stalled.set()
        await finish_in_thread(call, hurry)

    async def use():
        async with connected(relay.address, fabric="tcp") as link:
            await Reply(link, request([5], ENDLESS)).started.wait()
            relay.stall()
            stalled.set()
            await asyncio.Event().wait()

    async def run():
        using = asyncio.create_task(use())
        await until(stalled.is_set)
        await asyncio.sleep(0.3)
        using.cancel()
        # A transfer's own time limit is twice this.
        assert (await asyncio.wait([using], timeout=5))[0]
        assert using.cancelled()

    if stage == "test transfer":
        monkeypatch.setattr("hostless.nic.connection.finish_in_thread", stall_first)
    asyncio.run(run())
