import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from hostless.frontends.routing.member import Member
from hostless.frontends.routing.nodes import Nodes
from hostless.nic.address import Address
from hostless.nic.fetcher import Fetcher
from support.links import KEY, PATIENCE, until
from support.nodes import Node, offer_of

NAME = b"sixteen bytes..."


@asynccontextmanager
async def pool_at(address):
    nodes, fetcher = Nodes(), Fetcher(address, KEY)
    try:
        async with asyncio.timeout(PATIENCE):
            index = nodes.join(is_pool=True)
            yield Member(index, nodes, Mock(), lambda _: Mock(address=address), fetcher)
    finally:
        fetcher.close()


@pytest.mark.parametrize(("role", "warnings"), [("both", 1), ("pool", 0)])
def test_an_engine_that_is_named_as_a_pool_is_reported_once(role, warnings, caplog):
    async def run():
        async with pool_at(Address("127.0.0.1", 5600)) as member:
            for _ in range(2):
                member.on_reset(replace(offer_of(1), role=role))

    asyncio.run(run())
    assert caplog.text.count("127.0.0.1:5600 is an engine, not a pool") == warnings


def test_a_lost_pool_ends_its_fetches_and_is_looked_up_again(monkeypatch):
    resolve, name = Address.resolve, Address("localhost", 1)

    async def run(old, new):
        places = {name: old.address}
        monkeypatch.setattr(Address, "resolve", lambda asked: resolve(places.get(asked, asked)))
        async with pool_at(name) as member:
            fetching = asyncio.create_task(member.fetcher.fetch(NAME))
            await until(lambda: old.fetches)
            member.on_reset(None)
            assert await fetching == 0
            places[name] = new.address
            fetching = asyncio.create_task(member.fetcher.fetch(NAME))
            await until(lambda: new.fetches)
            new.fetches[0][1].set_result(1)
            assert await fetching == 1

    with Node(1) as old, Node(2) as new:
        asyncio.run(run(old, new))
