"""GET /metrics, in Prometheus's formats. Any worker answers for all."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder

from ...nic.address import Address
from ..models.catalog import Catalog
from ..models.model import engine_label
from .families import Families
from .ledger import totals
from .page import ModelFacts, Page

PUBLISH_SECONDS = 0.25
_UNCOUNTED_ROUTES = ("/metrics", "/health")


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._board = catalog.board
        self._one_at_a_time = asyncio.Lock()

    def add_to(self, app: web.Application) -> None:
        for path in ("/metrics", "/metrics/"):
            app.router.add_get(path, self._scrape)
        app.on_response_prepare.append(self._count_response)
        if self._board.workers > 1:
            app.cleanup_ctx.append(self._publishing)

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        catalog = self._catalog
        figures = await asyncio.gather(*(model.fleet.nodes() for model in catalog.models))
        self._publish()
        models = {
            model.id: ModelFacts(
                model.names[0],
                model.fleet.limits().max_model_len,
                self._labelled(model.fleet.engines),
            )
            for model in catalog.models
        }
        unplaced = self._labelled(catalog.unplaced)

        def encoded() -> bytes:
            families = Families(catalog.settings.metrics_prefix)
            Page(
                models=models,
                unplaced=unplaced,
                nodes=[node for nodes in figures for node in nodes],
                kept=totals(self._board.kept),
                live=totals(self._board.live),
            ).write(families)
            return encode(families)

        async with self._one_at_a_time:  # on a thread, or many engines' series would stall streams
            body = await asyncio.to_thread(encoded)
        return web.Response(body=body, headers={"Content-Type": content_type})

    def _labelled(self, engines: Iterable[Address]) -> dict[str, Address]:
        return {engine_label(engine, self._catalog.places): engine for engine in engines}

    def _publish(self) -> None:
        catalog = self._catalog
        for model in (*catalog.retiring, *catalog.models):
            model.publisher.publish()
        catalog.live.row(("frontend_workers",))[0] = 1

    async def _count_response(self, request: web.Request, response: web.StreamResponse) -> None:
        """The labels are the route's pattern and a known method, so a client cannot add to them."""
        resource = request.match_info.route.resource
        handler = resource.canonical.rstrip("/") if resource else "none"
        if handler not in _UNCOUNTED_ROUTES:
            method = request.method if request.method in hdrs.METH_ALL else "other"
            key = ("http_requests", handler, method, str(response.status))
            self._catalog.kept.row(key)[0] += 1

    async def _publishing(self, app: web.Application) -> AsyncIterator[None]:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(PUBLISH_SECONDS)
                self._publish()

        self._publish()
        task = asyncio.create_task(repeat())
        yield
        task.cancel()
