"""Engines and pools that join and leave a fleet while it serves."""

import asyncio

import pytest

from hostless.nic.address import Address
from hostless.nic.ticket import LinkDown
from hostless.ringbuf.records import End
from support.clusters import kill, prompt_of
from support.fleets import address_of, all_connected, opened
from support.links import Reply, request, until
from support.processes import free_port, frozen

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def engine(module_cluster):
    return module_cluster.engines("both")[0]


async def addresses(fleet):
    return [node.address for node in await fleet.nodes()]


def test_a_forgotten_engine_serves_until_it_dies_and_its_requests_go_to_one_that_joined_later(
    cluster, engine
):
    (first,) = cluster.engines("both")

    async def run():
        async with opened([first], grows=True) as fleet:
            reply = Reply(fleet, request(prompt_of(20, 1), 50_000, temperature=1.0))
            await reply.started.wait()
            with frozen(first.device):
                fleet.forget(address_of(first))
                fleet.join(address_of(engine))
                await until(lambda: fleet._roster.members[-1].joined)
                assert fleet.engines == [address_of(first), address_of(engine)]
                used, heard = fleet.usage()["shm"], len(reply.tokens)
                kill(first)
            await until(lambda: fleet.engines == [address_of(engine)])
            assert fleet.usage()["shm"].reads >= used.reads
            await until(lambda: len(reply.tokens) > heard + 5 and fleet.tally.failovers)
            reply.ticket.cancel()
            whole = await Reply(fleet, request(prompt_of(20, 1), len(reply.ids), temperature=1.0))
            assert (whole.ids, fleet.usage()["shm"].connections) == (reply.ids, 2)

    asyncio.run(run())


def test_churn_leaves_nothing_behind_and_a_join_undoes_a_forget(engine):
    async def run():
        async with opened([engine], grows=True) as fleet:
            tasks = len(asyncio.all_tasks())
            kept = Address("127.0.0.1", free_port())
            fleet.join(kept)
            fleet.forget(kept)
            fleet.join(kept)
            for turn in range(10):
                passing = Address("127.0.0.1", free_port())
                fleet.join(passing, is_pool=turn % 2 == 1)
                assert passing in await addresses(fleet)
                fleet.forget(passing)
                assert (await Reply(fleet, request([9], 1))).final.reason is End.LENGTH
                await until(lambda: len(fleet._ways.cluster.nodes()) == 2)
            assert await addresses(fleet) == [address_of(engine), kept]
            assert len(fleet._ways.cluster._router.nodes) == 3
            fleet.forget(kept)
            await until(lambda: len(asyncio.all_tasks()) <= tasks + 1)  # an introduction's
            assert (len(fleet._roster.seated), fleet._roster._leaving) == (1, set())

    asyncio.run(run())


def test_a_node_under_two_spellings_counts_once_and_stays_while_either_is_wanted(cluster, engine):
    (twice,) = cluster.engines("both")
    pool = cluster.pool()
    numeric, named = address_of(twice), address_of(twice)._replace(host="localhost")

    async def run():
        async with opened([engine], grows=True) as fleet:
            fleet.join(numeric)
            fleet.join(address_of(pool), is_pool=True)
            await all_connected(fleet, 3)
            fleet.join(named)
            fleet.join(address_of(pool)._replace(host="localhost"), is_pool=True)
            await until(lambda: len(fleet._ways.cluster.nodes()) == 3)
            assert await addresses(fleet) == [address_of(engine), numeric, address_of(pool)]
            await all_connected(fleet, 3)
            fleet.forget(numeric)
            kill(twice)
            await until(lambda: fleet.engines == [address_of(engine), named])

    asyncio.run(run())


def test_a_fleet_tells_of_an_engine_that_came_back_with_another_model_and_may_be_empty(
    cluster, tiny_model
):
    (first,) = cluster.engines("both")
    address, news = address_of(first), []

    async def run():
        async with opened([first], grows=True, on_news=lambda *told: news.append(told)) as fleet:
            limits = fleet.limits()
            kill(first)
            await asyncio.to_thread(cluster.engines, ["--listen", address], model=tiny_model)
            await until(lambda: news[-1] == (address, None))
            assert news[0] == (address, fleet.model)
            fleet.forget(address)
            await until(lambda: not fleet.engines)
            assert (fleet.limits(), await fleet.nodes()) == (limits, [])
            with pytest.raises(LinkDown, match="Every engine has left"):
                Reply(fleet, request([9], 1))

    asyncio.run(run())
