"""Asks a pool to bring blocks from its disk into its memory, where a mover can read them."""

import asyncio
import itertools
from contextlib import suppress

import msgspec
import zmq
import zmq.asyncio

from ..errors import HostlessError
from .address import Address
from .cluster_key import ClusterKey
from .curve import QUEUED_ANSWERS, client_socket
from .handshake import accepted, encode_hello, read_answer
from .hellos import MOST_FETCHED_NAMES, NAME_BYTES, Fetch, Fetched, Welcome

MOST_CALLS = QUEUED_ANSWERS // 4  # at once; more wait their turn
# So that a machine that died without a word is dialled again.
PING_MS = 2000
LONGEST_SILENCE_MS = 10_000


class Fetcher:
    """One kept socket, since a fetch delays a first token. For use on one event loop."""

    def __init__(self, address: Address, key: ClusterKey) -> None:
        self._address, self._key = address, key
        self._turns = asyncio.Semaphore(MOST_CALLS)
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[msgspec.Struct]] = {}
        self._socket: zmq.asyncio.Socket | None = None
        self._listening: asyncio.Task[None] | None = None
        self._closed = False

    async def fetch(self, names: bytes) -> int:
        """How many of the leading names can be read. The caller sets the time limit."""
        names = names[: MOST_FETCHED_NAMES * NAME_BYTES]
        async with self._turns:
            socket = await self._connected()
            if socket is None:
                return 0
            call = next(self._numbers)
            answered = self._calls[call] = asyncio.get_running_loop().create_future()
            hello = encode_hello(self._key, fetch=Fetch(call, names))
            sending = asyncio.ensure_future(socket.send(hello))
            try:
                answer = accepted(await answered, Fetched, self._address)
            finally:
                sending.cancel()
                del self._calls[call]
        return min(answer.blocks, len(names) // NAME_BYTES)

    def close(self) -> None:
        """Calls that are waiting, and later ones, return 0."""
        self._closed = True
        self.hang_up()

    def hang_up(self) -> None:
        """Calls that are waiting return 0. The next looks the pool's name up again."""
        self._settle_all(Fetched(call=0, blocks=0))
        if self._listening:
            self._listening.cancel()
        if self._socket is not None:
            socket, self._socket = self._socket, None
            socket.close()
            socket.context.term()

    async def _connected(self) -> zmq.asyncio.Socket | None:
        if self._socket is None and not self._closed:
            resolved = await asyncio.to_thread(self._address.resolve)
            if self._socket is None and not self._closed:
                self._socket = self._open(resolved)
                self._listening = asyncio.create_task(self._listen(self._socket))
        return self._socket

    def _open(self, resolved: Address) -> zmq.asyncio.Socket:
        try:
            socket = client_socket(zmq.asyncio.Context(), resolved, self._key)
        except zmq.ZMQError as error:
            raise HostlessError(
                f"Cannot connect to the pool at {self._address} ({error.strerror}); "
                "check `ulimit -n`."
            ) from error
        socket.immediate = True  # a call that was given up is not sent to the pool's next run
        socket.heartbeat_ivl, socket.heartbeat_timeout = PING_MS, LONGEST_SILENCE_MS
        socket.connect(f"tcp://{resolved}")
        return socket

    async def _listen(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            answer = read_answer(await socket.recv(), Fetched | Welcome)
            if not isinstance(answer, Fetched):
                self._settle_all(answer)  # it names no call, and would be the same for each
            elif answer.call in self._calls:
                with suppress(asyncio.InvalidStateError):
                    self._calls[answer.call].set_result(answer)

    def _settle_all(self, answer: msgspec.Struct) -> None:
        for answered in self._calls.values():
            if not answered.done():
                answered.set_result(answer)
