"""The peer's frontend: zmq.asyncio over ipc, msgpack, and one task that reads all outputs."""

import asyncio
import itertools
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import msgspec
import zmq
import zmq.asyncio

from ...nic.child_process import ChildProcess
from ...ringbuf.flight import Listener
from ...ringbuf.records import Request
from . import zmq_engine
from .exchange import Submit
from .zmq_engine import Output, Submission


class _Client:
    def __init__(self, requests: zmq.asyncio.Socket, outputs: zmq.asyncio.Socket) -> None:
        self._requests, self._outputs = requests, outputs
        self._encode = msgspec.msgpack.Encoder().encode
        self._ids = itertools.count()
        self._listeners: dict[int, Listener] = {}

    def submit(self, request: Request, listener: Listener) -> None:
        id = next(self._ids)
        self._listeners[id] = listener
        self._requests.send(self._encode(Submission(id, request)))

    async def read_outputs(self) -> None:
        decode = msgspec.msgpack.Decoder(Output).decode
        while True:
            output = decode(await self._outputs.recv())
            listener = self._listeners.pop(output.id)
            listener.on_token(output.token)
            listener.on_final(output.final)


@asynccontextmanager
async def zmq_side() -> AsyncIterator[Submit]:
    with ExitStack() as stack:
        context = zmq.asyncio.Context()
        stack.callback(context.destroy, linger=0)
        requests, outputs = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        addresses = [f"ipc://@hostless-bench-{secrets.token_hex(8)}" for _ in range(2)]
        requests.bind(addresses[0])
        outputs.bind(addresses[1])
        engine = ChildProcess([sys.executable, "-P", "-m", zmq_engine.__name__, *addresses])
        stack.callback(engine.end, 0)
        client = _Client(requests, outputs)
        stack.callback(asyncio.create_task(client.read_outputs()).cancel)
        yield client.submit
