"""A bare aiohttp server on uvloop that replays one recorded reply, a write for each step.

It shows what HTTP alone costs. `replaying` starts it as a process of its own.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from ...frontends.http_replies import STREAM_HEADERS, EventStream
from ...nic.address import LOOPBACK
from ..client import CHAT_COMPLETIONS, MODELS
from ..servers import Launch, Server, running

BACKLOG = 4096


class Script(msgspec.Struct):
    writes: list[bytes]
    step_seconds: float


@asynccontextmanager
async def replaying(script: Script) -> AsyncIterator[Server]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(msgspec.msgpack.encode(script))
        command = [sys.executable, "-P", "-m", __name__, file.name]
        async with running(Launch("bare aiohttp", command, os.environ)) as server:
            yield server


class _Player:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._waiting: list[asyncio.Future[None]] = []

    async def reply(self, request: web.Request) -> web.StreamResponse:
        await request.read()
        response = EventStream(headers=STREAM_HEADERS)
        await response.prepare(request)
        *earlier, last = self._script.writes
        for data in earlier:
            await response.write(data)
            await self._next_step()
        await response.write_eof(last)
        return response

    def _next_step(self) -> asyncio.Future[None]:
        """One timer serves all streams, as one step of a device does."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(self._script.step_seconds, self._step)
        self._waiting.append(loop.create_future())
        return self._waiting[-1]

    def _step(self) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            waiter.set_result(None)


async def _models(request: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "replay"}]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    player = _Player(msgspec.msgpack.decode(args.script.read_bytes(), type=Script))
    app = web.Application()
    app.router.add_post(CHAT_COMPLETIONS, player.reply)
    app.router.add_get("/health", _models)
    app.router.add_get(MODELS, _models)
    loop = uvloop.new_event_loop()
    web.run_app(app, host=LOOPBACK, port=args.port, backlog=BACKLOG, access_log=None, loop=loop)
