"""The life of a frontend process, for `serve` and `frontend`: connect, serve, stop on a signal."""

import argparse
import asyncio
import json
import logging
import shlex
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import uvloop

from ..errors import HostlessError
from ..frontends.access.tls import TlsFiles
from ..frontends.plan import Plan
from ..frontends.settings import ServerSettings
from ..nic.address import LOOPBACK, Address
from ..nic.cluster_key import ClusterKey
from ..nic.descriptors import allow_descriptors
from . import api_keys, signals, streams
from .fabric_flags import fabric_options

log = logging.getLogger(__name__)

WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


class Serving:
    def __init__(
        self,
        args: argparse.Namespace,
        sockets: Sequence[socket.socket],
        settings: ServerSettings,
        tls: TlsFiles | None,
    ) -> None:
        self._args = args
        self._sockets = sockets
        self._settings = settings
        self._tls = tls
        self._ready = False
        self._stop = asyncio.Event()
        self._echoes_end: float | None = None
        self._failure: HostlessError | None = None
        self._stack = ExitStack()
        allow_descriptors()
        if args.workers == 1:
            from ..frontends.server import serve_alone

            self._serve = serve_alone
        else:
            from ..frontends.workers.supervisor import Supervisor

            self._serve = self._stack.enter_context(closing(Supervisor(args.workers))).serve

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

        with self._stack:
            uvloop.run(main())
        if self._failure:
            raise self._failure

    async def serve(
        self, engines: Sequence[Address], key: ClusterKey, connect_timeout: float, **cluster: Any
    ) -> None:
        """`cluster` holds the other fields of `Plan`."""
        plan = Plan(
            engines=engines,
            key=key,
            fabric=fabric_options(self._args),
            connect_timeout=connect_timeout,
            device_timeout=self._args.device_timeout,
            settings=self._settings,
            tls=self._tls,
            **cluster,
        )
        await self._serve(plan, self._sockets, stop=self._stop, on_ready=self._announce)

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
        url = f"{'https' if self._tls else 'http'}://{Address(WILDCARDS.get(host, host), port)}"
        body = {"model": model_name, "messages": [{"role": "user", "content": "Hello!"}]}
        curl = shlex.join(
            ["curl", f"{url}/v1/chat/completions", "-H", "Content-Type: application/json"]
        )
        if self._settings.api_keys:
            curl += f' -H "Authorization: Bearer ${api_keys.VARIABLE}"'
        streams.announce(f"Serving at {url}. Try:\n\n  {curl} -d {shlex.quote(json.dumps(body))}\n")
