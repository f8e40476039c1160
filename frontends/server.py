"""Runs the HTTP server, from its first request to its shutdown."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .access.gate import Gate
from .listening import BACKLOG, bind
from .models.catalog import Catalog
from .plan import Plan
from .routes import Routes
from .workers.handover import Taker

__all__ = ["bind", "serve", "serve_alone"]

log = logging.getLogger(__name__)

UNREAD_SECONDS = 60.0
IDLE_CONNECTION_SECONDS = 620.0  # longer than proxies keep theirs, so that they close first
_LAST_WORDS_SECONDS = 0.5


async def serve_alone(
    plan: Plan,
    sockets: Sequence[socket.socket],
    *,
    stop: asyncio.Event,
    on_ready: Callable[[str], None],
) -> None:
    """With no workers: this process is the whole frontend."""
    tls = plan.tls.context() if plan.tls else None
    async with plan.open_catalog() as catalog:
        await serve(catalog, sockets, stop=stop, on_ready=on_ready, tls=tls)


async def serve(
    catalog: Catalog,
    sockets: Sequence[socket.socket] | Taker,
    *,
    stop: asyncio.Event,
    on_ready: Callable[[str], None],
    tls: ssl.SSLContext | None = None,
    after_drain: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serves until `stop` is set, then gives running requests the shutdown timeout.

    Cancelling it fails them at once. The sockets are closed at the end; the catalog is not.
    """
    settings = catalog.settings
    routes = Routes(catalog)
    app = routes.application()
    Gate(settings).add_to(app)
    log.addFilter(_not_a_clients_fault)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        logger=log,
        access_log=None,
        keepalive_timeout=IDLE_CONNECTION_SECONDS,
        shutdown_timeout=_LAST_WORDS_SECONDS,
    )
    await runner.setup()
    watchdog = asyncio.create_task(_drop_clients_that_do_not_read(runner))
    try:
        if isinstance(sockets, Taker):
            assert runner.server is not None
            sockets.start(runner.server, tls)
        else:
            for listener in sockets:
                await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
        on_ready(catalog.models[0].names[0])
        await stop.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(routes.drain(), settings.shutdown_timeout)
            if after_drain:
                await after_drain()
    finally:
        watchdog.cancel()
        if isinstance(sockets, Taker):
            sockets.stop()
        routes.close()
        transports = _transports(runner)
        await runner.cleanup()
        for transport in transports:
            transport.abort()  # a closed one would still wait for its client to read


async def _drop_clients_that_do_not_read(runner: web.AppRunner) -> None:
    """Watching from outside costs the streams nothing. Dropping a client cancels its request."""
    looks = 4
    stuck: dict[asyncio.Transport, tuple[int, int]] = {}  # unsent bytes, and for how many looks
    while True:
        await asyncio.sleep(UNREAD_SECONDS / looks)
        before, stuck = stuck, {}
        for transport in _transports(runner):
            if unsent := transport.get_write_buffer_size():
                unsent_before, count = before.get(transport, (0, 0))
                stuck[transport] = unsent, count + 1 if unsent == unsent_before else 0
                if stuck[transport][1] >= looks:
                    log.warning("Dropped a client that read nothing for %g s.", UNREAD_SECONDS)
                    transport.abort()


def _transports(runner: web.AppRunner) -> list[asyncio.Transport]:
    connections = runner.server.connections if runner.server else []
    return [connection.transport for connection in connections if connection.transport]


def _not_a_clients_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs malformed HTTP with a traceback that quotes it, prompt and all."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
