"""The `shm` fabric: the host passes a frontend its memory files over a Unix socket.

A mapping cannot be taken back, so the socket stands for it. The frontend closes the socket only
after it has unmapped, or by exiting, and only then is its slot used again.
"""

import asyncio
import errno
import hmac
import os
import secrets
import socket
from collections.abc import Container
from contextlib import ExitStack, suppress

import msgspec

from .._native import ffi, lib
from ..errors import HostlessError
from ..ringbuf.channel import Channel
from ..ringbuf.slot_shape import SlotShape
from .fabric import Lease, Slots

LONGEST_MESSAGE = 256
MOST_STRANGERS = 64  # peers that have not shown their ticket; one more displaces the oldest
GRANTED_FDS = 4


class ShmOffer(msgspec.Struct, frozen=True, kw_only=True):
    """Sent in the handshake. Any local process can reach the socket, so each end shows a secret."""

    socket_name: str
    ticket: bytes
    countersign: bytes


class Grant(msgspec.Struct):
    """Comes with the slot, the status region, the device's doorbell and the slot's doorbell."""

    countersign: bytes
    epoch: int | None  # None: no slot is free


class ShmListener:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._status_fd = slots.status.share_read_only()
        self.offer = ShmOffer(
            socket_name=f"hostless-{secrets.token_hex(16)}",
            ticket=secrets.token_bytes(16),
            countersign=secrets.token_bytes(16),
        )
        self._listener = _new_socket()
        self._listener.bind(_abstract(self.offer))
        self._listener.listen()
        self._strangers: list[socket.socket] = []
        self._peers: dict[socket.socket, Lease] = {}

    def watched(self) -> list[int]:
        return [peer.fileno() for peer in self._sockets()]

    def handle(self, readable: Container[int]) -> None:
        # A peer sends nothing after its ticket, so readable means that it has let go.
        for peer in [peer for peer in self._peers if peer.fileno() in readable]:
            self._slots.give_back(self._peers.pop(peer))
            peer.close()
        for peer in [peer for peer in self._strangers if peer.fileno() in readable]:
            self._strangers.remove(peer)
            self._admit(peer)
        if self._listener.fileno() in readable:
            self._accept()

    def close(self) -> None:
        for peer in self._sockets():
            peer.close()
        os.close(self._status_fd)

    def _sockets(self) -> list[socket.socket]:
        return [self._listener, *self._strangers, *self._peers]

    def _accept(self) -> None:
        if len(self._strangers) == MOST_STRANGERS:
            self._strangers.pop(0).close()
        with suppress(BlockingIOError, ConnectionError):
            peer, _ = self._listener.accept()
            peer.setblocking(False)
            self._strangers.append(peer)

    def _admit(self, peer: socket.socket) -> None:
        lease = None
        try:
            if hmac.compare_digest(peer.recv(LONGEST_MESSAGE), self.offer.ticket):
                lease = self._slots.lease()
                self._grant(peer, lease)
        except OSError:
            if lease:
                self._slots.give_back(lease)
            lease = None
        if lease:
            self._peers[peer] = lease
        else:
            peer.close()

    def _grant(self, peer: socket.socket, lease: Lease | None) -> None:
        grant = msgspec.msgpack.encode(
            Grant(self.offer.countersign, lease.epoch if lease else None)
        )
        fds = (
            [lease.slot.share(), self._status_fd, self._slots.doorbell, lease.doorbell]
            if lease
            else []
        )
        socket.send_fds(peer, [grant], fds, socket.MSG_NOSIGNAL)


class ShmConnection:
    def __init__(self, peer: socket.socket, channel: Channel, doorbell: int) -> None:
        self._peer = peer
        self.channel = channel
        self.doorbell = doorbell
        self.hang_up = peer.fileno()

    def close(self) -> None:
        self.channel.close()
        os.close(self.doorbell)
        self._peer.close()


async def connect(offer: ShmOffer, shape: SlotShape, heartbeat_ms: int) -> ShmConnection:
    """The caller sets the time limit."""
    with ExitStack() as on_failure, ExitStack() as always:
        peer = on_failure.enter_context(_new_socket())
        try:
            peer.connect(_abstract(offer))
            peer.send(offer.ticket, socket.MSG_NOSIGNAL)
            await _readable(peer)
            message, fds, _, _ = socket.recv_fds(peer, LONGEST_MESSAGE, GRANTED_FDS)
        except OSError as error:
            raise HostlessError(
                f"Cannot share memory with the engine ({error.strerror}); "
                "run the frontend on the engine's machine and in its network namespace."
            ) from error
        for fd in fds:
            always.callback(os.close, fd)
        epoch = _epoch_of(message, offer)
        if len(fds) < GRANTED_FDS:  # the kernel drops those that it has no numbers for
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        slot, status, device_doorbell, doorbell = fds
        own_doorbell = os.dup(doorbell)
        on_failure.callback(os.close, own_doorbell)
        endpoint = lib.hl_shm_connect([slot, status], 2, device_doorbell)
        if not endpoint:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        on_failure.pop_all()
        return ShmConnection(peer, Channel(endpoint, shape, epoch, heartbeat_ms), own_doorbell)


def _epoch_of(message: bytes, offer: ShmOffer) -> int:
    try:
        grant = msgspec.msgpack.decode(message, type=Grant)
    except msgspec.DecodeError:
        grant = None
    if grant is None or not hmac.compare_digest(grant.countersign, offer.countersign):
        raise HostlessError("The engine went away during the handshake; check its log.")
    if grant.epoch is None:
        raise HostlessError("All of the engine's connection slots are taken; stop a frontend.")
    return grant.epoch


async def _readable(peer: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(peer.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(peer.fileno())


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def _abstract(offer: ShmOffer) -> str:
    return f"\0{offer.socket_name}"
