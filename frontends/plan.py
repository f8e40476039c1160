"""All that a frontend process needs in order to serve, whether it is alone or a worker."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..nic.address import Address
from ..nic.cluster_key import ClusterKey
from ..nic.fabric_options import FabricOptions
from .access.tls import TlsFiles
from .fleet.fleet import Fleet
from .membership import Membership
from .settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class Plan:
    engines: Sequence[Address]
    pools: Sequence[Address] = ()
    membership: Membership | None = None  # for nodes beyond those
    routing: str = "cache-aware"
    key: ClusterKey
    fabric: FabricOptions
    connect_timeout: float
    device_timeout: float
    settings: ServerSettings
    tls: TlsFiles | None

    @asynccontextmanager
    async def open_fleet(self) -> AsyncIterator[Fleet]:
        fleet = Fleet(
            self.engines,
            self.key,
            self.device_timeout,
            self.fabric,
            pools=self.pools,
            routing=self.routing,
        )
        try:
            await fleet.open(self.connect_timeout)
            yield fleet
        finally:
            await fleet.close()
