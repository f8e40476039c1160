"""Runs the HTTP server, from its first request to its shutdown."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .fleet.fleet import Fleet
from .listening import BACKLOG, bind
from .routes import Routes

__all__ = ["bind", "serve"]

log = logging.getLogger(__name__)

UNREAD_SECONDS = 60.0
IDLE_CONNECTION_SECONDS = 620.0  # longer than proxies keep theirs, so that they close first
_LAST_WORDS_SECONDS = 0.5


async def serve(
    fleet: Fleet,
    sockets: Sequence[socket.socket],
    *,
    stop: asyncio.Event,
    shutdown_timeout: float,
    served_model_names: Sequence[str] = (),
    on_ready: Callable[[str], None],
) -> None:
    """Serves until `stop` is set, then gives running requests `shutdown_timeout` seconds.

    Cancelling it fails them at once. The sockets are closed at the end; the fleet is not.
    """
    names = list(dict.fromkeys(served_model_names)) or [fleet.model.model_name]
    routes = Routes(fleet, names)
    log.addFilter(_not_a_clients_fault)
    runner = web.AppRunner(
        routes.application(),
        handler_cancellation=True,
        logger=log,
        access_log=None,
        keepalive_timeout=IDLE_CONNECTION_SECONDS,
        shutdown_timeout=_LAST_WORDS_SECONDS,
    )
    await runner.setup()
    watchdog = asyncio.create_task(_drop_clients_that_do_not_read(runner))
    try:
        for listener in sockets:
            await web.SockSite(runner, listener, backlog=BACKLOG).start()
        on_ready(names[0])
        await stop.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(routes.drain(), shutdown_timeout)
    finally:
        watchdog.cancel()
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
