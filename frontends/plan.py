"""All that a frontend process needs in order to serve, whether it is alone or a worker."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import HostlessError
from ..nic.address import Address
from ..nic.cluster_key import ClusterKey
from ..nic.engine_info import EngineInfo
from ..nic.fabric_options import FabricOptions
from .access.tls import TlsFiles
from .fleet.fleet import Fleet
from .membership import Membership
from .settings import ServerSettings
from .workers.board import Board

if TYPE_CHECKING:
    from .models.catalog import Catalog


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

    @property
    def keeps_its_model(self) -> bool:
        """A lone engine's model is the frontend's for good. Others' are followed."""
        return self.membership is None and len(set(self.engines)) == 1

    @asynccontextmanager
    async def open_catalog(self, board: Board | None = None) -> AsyncIterator["Catalog"]:
        """With at least one model."""
        # A supervisor holds a plan too, and has no use for a tokenizer.
        from .models.catalog import Catalog
        from .models.following import Following
        from .models.nodes import Nodes

        for address in set(self.pools) & set(self.engines):
            raise HostlessError(f"{address} is both an --engine and a --pool; it can be one.")
        catalog = Catalog(self.settings, board, self.engines)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(catalog.close)
            if self.keeps_its_model:
                await self._open_lone_model(catalog)
            else:
                nodes = Nodes(self.engines, self.pools, self.key)
                following = Following(catalog, nodes, self.membership, self._growing_fleet)
                stack.push_async_callback(following.close)
                await following.start(self.connect_timeout)
            yield catalog

    async def _open_lone_model(self, catalog: "Catalog") -> None:
        fleet = self._fleet(self.engines, pools=self.pools)
        try:
            await fleet.open(self.connect_timeout)
            catalog.add(fleet, await catalog.load(fleet))
        except BaseException:
            await fleet.close()
            raise

    def _growing_fleet(
        self, engines: Sequence[Address], on_news: Callable[[Address, EngineInfo | None], None]
    ) -> Fleet:
        return self._fleet(engines, grows=True, on_news=on_news)

    def _fleet(self, engines: Sequence[Address], **options: Any) -> Fleet:
        return Fleet(
            engines, self.key, self.device_timeout, self.fabric, routing=self.routing, **options
        )
