"""A fleet in the test's own process, on real engines."""

import asyncio
from contextlib import asynccontextmanager

from hostless.frontends.fleet.fleet import Fleet
from hostless.nic.address import Address
from support.links import KEY, PATIENCE, all_free, until


def address_of(node):
    return Address.parse(node.address)


@asynccontextmanager
async def opened(engines, device_timeout=PATIENCE, **options):
    """At the end nothing may be held, in the fleet or on an engine that still serves."""
    fleet = Fleet([*map(address_of, engines)], KEY, device_timeout, **options)
    try:
        await fleet.open(PATIENCE)
        await all_connected(fleet, len(engines))
        yield fleet
        members = fleet._roster.members
        await until(lambda: all(member.problem() or all_free(member.link) for member in members))
        assert not (fleet._ways and fleet._ways.under_way)
    finally:
        await fleet.close()


async def all_connected(fleet, nodes):
    """Until each of its nodes can pull from all the others, which makes that many."""
    async with asyncio.timeout(PATIENCE):
        while nodes > 1 and not all(
            node.up and (node.sources or 0) >= nodes - 1 for node in await fleet.nodes()
        ):
            await asyncio.sleep(0.02)
