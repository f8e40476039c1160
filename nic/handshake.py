"""How nodes meet: a hello and its answer, in msgpack over ZeroMQ."""

import asyncio
import errno
import hmac
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import msgspec
import zmq
import zmq.asyncio

from .._native import lib
from ..errors import HostlessError
from .address import Address
from .cluster_key import VARIABLE, ClusterKey, key_file
from .curve import client_socket, server_socket
from .fabric import FabricUnusable
from .fingerprint import Fingerprint
from .hellos import Hello, Refusal, Unready, Welcome, Withdrawn
from .verbs import VerbsGrant, VerbsJoin

PROTOCOL_VERSION: int = lib.HL_PROTOCOL_VERSION
LONGEST_REASON = 2000
KEY_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
# One failure may be an engine that went away in the middle.
FAILURES_TO_BLAME_THE_KEY = 3


Answer = TypeVar("Answer", bound=msgspec.Struct)
Reply = Callable[[msgspec.Struct], None]


class Desk(Protocol):
    """What the host does for a peer that has shown the key."""

    @property
    def fingerprint(self) -> Fingerprint | None: ...

    def answer(self, hello: Hello, reply: Reply) -> None:
        """Replies once, now or on a later turn of the loop, or refuses with a HostlessError."""


class RefusedError(HostlessError):
    """Trying again will not help until someone changes a setting."""


class NotReady(HostlessError):  # noqa: N818
    """The node takes no part in the KV fabric, though it may later."""


class HandshakeServer:
    """The host's side. It binds at once, so that a busy port shows before the model loads."""

    def __init__(self, address: Address, key: ClusterKey) -> None:
        resolved = address.resolve()
        self._proof = key.derive("proof")
        self._context = zmq.Context()
        self.socket = server_socket(self._context, resolved, key)
        try:
            self.socket.bind(f"tcp://{resolved}")
        except zmq.ZMQError as error:
            self.close()
            cause = "that port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise HostlessError(
                f"Cannot listen on {address}: {cause}; choose another with --listen."
            ) from error
        self.address = Address.parse(self.socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def answer_one(self, desk: Desk) -> None:
        peer, *frames = self.socket.recv_multipart(zmq.NOBLOCK)

        def reply(answer: msgspec.Struct) -> None:
            self.socket.send_multipart([peer, msgspec.msgpack.encode(answer)], zmq.NOBLOCK)

        try:
            desk.answer(self._read_hello(frames[-1], desk.fingerprint), reply)
        except HostlessError as error:
            reply(Refusal(str(error)))

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _read_hello(self, message: bytes, fingerprint: Fingerprint | None) -> Hello:
        try:
            # The version alone first: another version's hello may have any shape.
            version = msgspec.msgpack.decode(message, type=dict[str, Any]).get("version")
            if version != PROTOCOL_VERSION:
                raise RefusedError(
                    f"it speaks protocol version {PROTOCOL_VERSION} and this frontend {version!r}; "
                    "run the same release of Hostless on both"
                )
            hello = msgspec.msgpack.decode(message, type=Hello)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise RefusedError(
                "it could not read the hello; run the same release of Hostless on both"
            ) from error
        if not hmac.compare_digest(hello.proof, self._proof):
            raise RefusedError(f"the cluster key differs; set the same {VARIABLE} on both")
        if fingerprint and hello.expected and (fields := fingerprint.differences(hello.expected)):
            whose = (
                "the other nodes'; give them all one model"
                if hello.read or hello.introduce is not None
                else "the one that this frontend serves; restart the frontend to follow it"
            )
            raise RefusedError(f"its model differs in {', '.join(fields)} from {whose}")
        return hello


async def greet(address: Address, key: ClusterKey, expected: Fingerprint | None) -> Welcome:
    """Waits for an engine to answer at `address`. Here and below, the caller sets time limits."""
    answer: Welcome | Refusal = await ask(address, key, Welcome, expected=expected)
    if isinstance(answer, Refusal):
        raise RefusedError(f"The engine at {address} refused this frontend: {answer.reason}.")
    return answer


async def join(address: Address, key: ClusterKey, request: VerbsJoin) -> VerbsGrant:
    answer: VerbsGrant | Refusal = await ask(address, key, VerbsGrant, join=request)
    if isinstance(answer, Refusal):
        raise FabricUnusable(f"The engine at {address} made no queue pair: {answer.reason}")
    return answer


async def withdraw(address: Address, key: ClusterKey, epoch: int) -> None:
    await ask(address, key, Withdrawn, withdraw=epoch)


async def ask_node(address: Address, key: ClusterKey, kind: type[Answer], **fields: Any) -> Answer:
    """For the hellos of the KV fabric."""
    # A release that knows none of their fields sees a frontend's hello, and sends a welcome.
    answer = await ask(address, key, kind | Unready | Welcome, **fields)
    return accepted(answer, kind, address)


def accepted(answer: msgspec.Struct, kind: type[Answer], address: Address) -> Answer:
    if isinstance(answer, kind):
        return answer
    if isinstance(answer, Refusal):
        raise RefusedError(f"The node at {address} refused: {answer.reason}.")
    if isinstance(answer, Unready):
        raise NotReady(f"The node at {address} has no KV blocks yet; name it to a frontend.")
    raise NotReady(
        f"The engine at {address} cannot share KV blocks; run the same release of Hostless on it."
    )


def encode_hello(key: ClusterKey, **fields: Any) -> bytes:
    hello = Hello(version=PROTOCOL_VERSION, proof=key.derive("proof"), **fields)
    return msgspec.msgpack.encode(hello)


async def ask(address: Address, key: ClusterKey, kinds: Any, **fields: Any) -> Any:
    resolved = await asyncio.to_thread(address.resolve)
    with client(resolved, key, KEY_FAILURES) as (socket, failures):
        socket.connect(f"tcp://{resolved}")
        await socket.send(encode_hello(key, **fields))
        poller = zmq.asyncio.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(failures, zmq.POLLIN)
        for _ in range(FAILURES_TO_BLAME_THE_KEY):
            if socket in dict(await poller.poll()):
                return read_answer(await socket.recv(), kinds)
            await failures.recv_multipart()
    raise RefusedError(
        f"{address} has another cluster key, or is no Hostless engine; "
        f"give both the same {VARIABLE} or the same {key_file()}."
    )


@contextmanager
def client(
    address: Address, key: ClusterKey, events: int
) -> Iterator[tuple[zmq.asyncio.Socket, zmq.asyncio.Socket]]:
    """A socket that is not yet connected, and one that tells of its `events`."""
    context = zmq.asyncio.Context()
    try:
        socket = client_socket(context, address, key)
        monitor = socket.get_monitor_socket(events)
        try:
            yield socket, monitor
        finally:
            socket.disable_monitor()
    finally:
        context.destroy(linger=0)


def read_answer(message: bytes, kinds: Any) -> Any:
    """One of that union of answers, or a refusal."""
    try:
        answer = msgspec.msgpack.decode(message, type=kinds | Refusal)
    except msgspec.DecodeError:
        return Refusal("its answer was unreadable; run the same release of Hostless on both")
    if isinstance(answer, Refusal):  # a peer's text, on its way to our log
        return Refusal(HostlessError(answer.reason[:LONGEST_REASON]).one_line())
    return answer
