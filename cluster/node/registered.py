"""Whether etcd lists a cluster's nodes. One that it does not list would answer, and get no work."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress

from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ..membership.location import EtcdLocation
from ..membership.watch import EtcdMembership

REGISTER_SECONDS = 20.0


async def unregistered(
    nodes: Sequence[str], location: EtcdLocation, key: ClusterKey
) -> dict[str, str]:
    """The addresses that are still missing after a wait, each with the cause and the remedy."""
    missing = set(nodes)
    why = f"etcd at {location} cannot be read; check that URL, and any firewall or password."
    with suppress(TimeoutError):
        async with (
            asyncio.timeout(REGISTER_SECONDS),
            aclosing(EtcdMembership(location, key).watch()) as changes,
        ):
            while missing:
                listed = {_spelt_alike(node.address) for node in await anext(changes)}
                missing = {at for at in missing if _spelt_alike(Address.parse(at)) not in listed}
                why = (
                    f"It has not registered in {REGISTER_SECONDS:g} s, so no frontend would use "
                    f"it; check that its machine reaches etcd at {location}."
                )
    return dict.fromkeys(missing, why)


def _spelt_alike(address: Address) -> Address:
    """A node registers an IPv6 address as its socket spells it, which the file may not."""
    return address.resolve() if address.is_ipv6 else address
