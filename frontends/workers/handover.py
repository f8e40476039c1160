"""The supervisor accepts each connection and hands it to the next worker in turn.

With SO_REUSEPORT the kernel would pick by a hash, which spreads a few long connections badly,
and would let a second server share the port unnoticed.
"""

import asyncio
import errno
import logging
import socket
import ssl
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.005  # when every inbox is full, or no descriptor is free
_AT_ONCE = 64
_INBOX_BYTES = 8192  # room for about 20 connections; a worker that takes none is then passed over


class Inbox:
    """A worker's connections that it has not taken yet. The supervisor holds both ends."""

    def __init__(self) -> None:
        self._sender, self.receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _INBOX_BYTES)
        self._sender.setblocking(False)
        self.receiver.setblocking(False)

    def put(self, connection: socket.socket) -> bool:
        try:
            socket.send_fds(self._sender, [b"c"], [connection.fileno()])
        except OSError:
            return False
        connection.close()
        return True

    def close(self) -> None:
        self._sender.close()
        self.receiver.close()


class Dealer:
    """While no worker can take a connection, the rest wait in the kernel's backlog."""

    def __init__(self, listeners: Sequence[socket.socket]) -> None:
        self._loop = asyncio.get_running_loop()
        self._listeners = listeners
        self._inboxes: deque[Inbox] = deque()
        self._in_hand: deque[socket.socket] = deque()
        self._retry: asyncio.TimerHandle | None = None
        for listener in listeners:
            listener.setblocking(False)

    def add(self, inbox: Inbox) -> None:
        self._inboxes.append(inbox)
        self._resume()

    def remove(self, inbox: Inbox) -> None:
        """What its worker left there goes to the others."""
        self._inboxes.remove(inbox)
        while connections := _take(inbox.receiver):
            self._in_hand += connections
        self._resume()

    def close(self) -> None:
        self._pause()
        for each in (*self._listeners, *self._in_hand):
            each.close()

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_AT_ONCE):
            try:
                self._in_hand.append(listener.accept()[0])
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.ECONNABORTED):
                    self._retry_soon()
                return
            if not self._deal():
                self._retry_soon()
                return

    def _deal(self) -> bool:
        """Returns whether nothing is left in hand."""
        refusals = 0
        while self._in_hand and refusals < len(self._inboxes):
            self._inboxes.rotate(-1)
            if self._inboxes[-1].put(self._in_hand[0]):
                self._in_hand.popleft()
                refusals = 0
            else:
                refusals += 1
        return not self._in_hand

    def _resume(self) -> None:
        self._pause()
        if not self._inboxes:
            return
        if not self._deal():
            self._retry_soon()
            return
        for listener in self._listeners:
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def _retry_soon(self) -> None:
        self._pause()
        self._retry = self._loop.call_later(RETRY_SECONDS, self._resume)

    def _pause(self) -> None:
        if self._retry:
            self._retry.cancel()
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())


class Taker:
    """A worker's end of its inbox, which it has in place of a listening socket."""

    def __init__(self, receiver: socket.socket) -> None:
        self._receiver = receiver
        self._greeting: set[asyncio.Task[None]] = set()
        receiver.setblocking(False)

    def start(self, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()

        async def greet(connection: socket.socket) -> None:
            with suppress(OSError):  # the client left, or failed its TLS handshake
                await loop.connect_accepted_socket(protocol, connection, ssl=tls)

        def take() -> None:
            for connection in _take(self._receiver):
                self._greeting.add(task := loop.create_task(greet(connection)))
                task.add_done_callback(self._greeting.discard)

        loop.add_reader(self._receiver.fileno(), take)

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._receiver.fileno())
        for task in self._greeting:
            task.cancel()


def _take(receiver: socket.socket) -> list[socket.socket]:
    connections = []
    with suppress(BlockingIOError):
        for _ in range(_AT_ONCE):
            message, fds, _, _ = socket.recv_fds(receiver, 1, 1)
            if not message:
                break  # the supervisor has died, and this process is about to
            if not fds:
                log.warning("Dropped a connection for lack of descriptors; raise `ulimit -n`.")
            connections += [socket.socket(fileno=fd) for fd in fds]
    for connection in connections:
        connection.set_inheritable(False)
    return connections
