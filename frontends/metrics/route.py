"""GET /metrics, in Prometheus's formats. Any worker answers for all."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from ..fleet.figures import NodeFigures
from ..fleet.fleet import Fleet
from ..settings import ServerSettings
from ..workers.board import Board
from .families import Families
from .ledger import Ledger, totals
from .observer import Observer
from .page import Page
from .publisher import Publisher

PUBLISH_SECONDS = 0.25
_UNCOUNTED_ROUTES = ("/metrics", "/health")


class Metrics:
    def __init__(self, fleet: Fleet, settings: ServerSettings, board: Board | None = None) -> None:
        self._fleet = fleet
        self._settings = settings
        self._board = board = board or Board()
        self.observer = Observer(board, fleet.engines)
        self._publisher = Publisher(fleet, self.observer.ledger, Ledger(board.live[board.worker]))
        self._one_at_a_time = asyncio.Lock()

    def add_to(self, app: web.Application) -> None:
        for path in ("/metrics", "/metrics/"):
            app.router.add_get(path, self._scrape)
        app.on_response_prepare.append(self._count_response)
        if self._board.workers > 1:
            app.cleanup_ctx.append(self._publishing)

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        nodes = await self._fleet.nodes()
        self._publisher.publish()
        max_model_len = self._fleet.limits().max_model_len
        async with self._one_at_a_time:  # on a thread, or many engines' series would stall streams
            body = await asyncio.to_thread(self._encode, encode, nodes, max_model_len)
        return web.Response(body=body, headers={"Content-Type": content_type})

    def _encode(
        self, encode: Callable[[Collector], bytes], nodes: Sequence[NodeFigures], max_model_len: int
    ) -> bytes:
        families = Families(self._settings.metrics_prefix)
        Page(
            model_name=next(iter(self._settings.served_model_name), self._fleet.model.model_name),
            max_model_len=max_model_len,
            engines=self._fleet.engines,
            nodes=nodes,
            kept=totals(self._board.kept),
            live=totals(self._board.live),
        ).write(families)
        return encode(families)

    async def _count_response(self, request: web.Request, response: web.StreamResponse) -> None:
        """The labels are the route's pattern and a known method, so a client cannot add to them."""
        resource = request.match_info.route.resource
        handler = resource.canonical.rstrip("/") if resource else "none"
        if handler not in _UNCOUNTED_ROUTES:
            method = request.method if request.method in hdrs.METH_ALL else "other"
            key = ("http_requests", handler, method, str(response.status))
            self.observer.ledger.row(key)[0] += 1

    async def _publishing(self, app: web.Application) -> AsyncIterator[None]:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(PUBLISH_SECONDS)
                self._publisher.publish()

        self._publisher.publish()
        task = asyncio.create_task(repeat())
        yield
        task.cancel()
