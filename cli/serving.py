"""The life of a frontend process, for `serve` and `frontend`: connect, serve, stop on a signal."""

import argparse
import asyncio
import json
import logging
import shlex
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import uvloop

from ..errors import HostlessError
from ..frontends.server import serve
from ..kvfabric.block_names import BlockNames
from ..nic.address import LOOPBACK, Address
from ..nic.cluster_key import ClusterKey
from ..nic.link import EngineLink

log = logging.getLogger(__name__)

WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


class Serving:
    def __init__(self, args: argparse.Namespace, sockets: Sequence[socket.socket]) -> None:
        self._args = args
        self._sockets = sockets
        self._ready = False
        self._stop = asyncio.Event()
        self._failure: HostlessError | None = None

    def run(self, body: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def main() -> None:
            self._task = asyncio.create_task(body())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
            with suppress(asyncio.CancelledError):
                await self._task

        uvloop.run(main())
        if self._failure:
            raise self._failure

    async def serve(self, engine: Address, key: ClusterKey, connect_timeout: float) -> None:
        link = EngineLink(engine, key, BlockNames, self._args.device_timeout)
        await link.open(connect_timeout)
        try:
            await serve(
                link,
                self._sockets,
                stop=self._stop,
                shutdown_timeout=self._args.shutdown_timeout,
                served_model_names=self._args.served_model_name,
                on_ready=self._announce,
            )
        finally:
            await link.close()

    def fail_with(self, failure: Awaitable[HostlessError]) -> None:
        """Stops the server if `failure` comes before a signal does."""

        async def watch() -> None:
            error = await failure
            if not self._stop.is_set():
                self._failure = error
                self._wind_down()

        self._watcher = asyncio.create_task(watch())

    def _on_signal(self) -> None:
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
        print(
            f"Serving at {url}. Try:\n\n  {curl} -d {shlex.quote(json.dumps(body))}\n", flush=True
        )
