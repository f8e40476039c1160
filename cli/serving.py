"""The life of a frontend process, for `serve` and `frontend`: connect, serve, stop on a signal."""

import argparse
import asyncio
import json
import logging
import resource
import shlex
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import uvloop

from ..errors import HostlessError
from ..frontends.fleet.fleet import Fleet
from ..frontends.server import serve
from ..nic.address import LOOPBACK, Address
from ..nic.cluster_key import ClusterKey
from . import arguments, signals, streams

log = logging.getLogger(__name__)

WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


class Serving:
    def __init__(self, args: argparse.Namespace, sockets: Sequence[socket.socket]) -> None:
        self._args = args
        self._sockets = sockets
        self._ready = False
        self._stop = asyncio.Event()
        self._echoes_end: float | None = None
        self._failure: HostlessError | None = None

    def run(self, body: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def main() -> None:
            self._task = asyncio.create_task(body())
            loop = asyncio.get_running_loop()
            signals.handle(lambda: loop.call_soon_threadsafe(self._on_signal, time.monotonic()))
            try:
                with suppress(asyncio.CancelledError):
                    await self._task
            finally:
                signals.exit_at_once()

        _allow_many_clients()
        uvloop.run(main())
        if self._failure:
            raise self._failure

    async def serve(
        self, engines: Sequence[Address], key: ClusterKey, connect_timeout: float, **cluster: Any
    ) -> None:
        """`cluster` holds the other keywords of `Fleet`."""
        options = arguments.fabric_options(self._args)
        fleet = Fleet(engines, key, self._args.device_timeout, options, **cluster)
        try:
            await fleet.open(connect_timeout)
            await serve(
                fleet,
                self._sockets,
                stop=self._stop,
                shutdown_timeout=self._args.shutdown_timeout,
                served_model_names=self._args.served_model_name,
                on_ready=self._announce,
            )
        finally:
            await fleet.close()

    def fail_with(self, failure: Awaitable[HostlessError]) -> None:
        """Stops the server if `failure` comes before a signal does."""

        async def watch() -> None:
            error = await failure
            if not self._stop.is_set():
                self._failure = error
                self._wind_down()

        self._watcher = asyncio.create_task(watch())

    def _on_signal(self, when: float) -> None:
        if self._echoes_end is None:
            self._echoes_end = when + signals.ECHO_SECONDS
        elif when < self._echoes_end:
            return
        if self._ready and not self._stop.is_set():
            limit = self._args.shutdown_timeout
            log.info("Stopping: running requests get %g s, or until the next signal", limit)
        self._wind_down()

    def _wind_down(self) -> None:
        if not self._ready or self._stop.is_set():
            self._task.cancel()
        self._stop.set()

    def _announce(self, model_name: str) -> None:
        self._ready = True
        host, port, *_ = self._sockets[0].getsockname()
        url = f"http://{Address(WILDCARDS.get(host, host), port)}"
        body = {"model": model_name, "messages": [{"role": "user", "content": "Hello!"}]}
        curl = shlex.join(
            ["curl", f"{url}/v1/chat/completions", "-H", "Content-Type: application/json"]
        )
        streams.announce(f"Serving at {url}. Try:\n\n  {curl} -d {shlex.quote(json.dumps(body))}\n")


def _allow_many_clients() -> None:
    """Each takes a descriptor, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
