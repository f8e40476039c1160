"""The `shm` fabric: the host passes a peer its memory files over a Unix socket.

A mapping cannot be taken back, so the socket stands for it. The peer closes the socket only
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
from .fabric import Attachment, FabricUnusable, FileLender, LentFiles, SlotsTaken
from .strangers import Stranger, Strangers

LONGEST_MESSAGE = 256
SECRET_BYTES = 16
SLOT_REGIONS = 2
DOORBELLS = 2


class OnAnotherMachine(FabricUnusable):
    def __init__(self) -> None:
        super().__init__(
            "Cannot share memory with the engine; run the frontend on the engine's machine and in "
            "its network namespace, or let both ends use another --fabric."
        )


class ShmOffer(msgspec.Struct, frozen=True, kw_only=True):
    """Sent in the handshake. Any local process can reach the socket, so each end shows a secret."""

    socket_name: str
    ticket: bytes
    countersign: bytes


class Grant(msgspec.Struct):
    """Comes with the regions, and for a slot with the device's doorbell and the slot's own."""

    countersign: bytes
    epoch: int | None  # None: there is no room
    polled: bool = False  # the device never rings


class ShmListener:
    def __init__(self) -> None:
        self._socket_name = f"hostless-{secrets.token_hex(16)}"
        self._listener = _new_socket()
        self._listener.bind(_abstract(self._socket_name))
        self._listener.listen(socket.SOMAXCONN)
        self._strangers = Strangers(self._listener, answer_bytes=SECRET_BYTES)
        self._lenders: dict[ShmOffer, FileLender] = {}
        self._peers: dict[socket.socket, LentFiles] = {}

    def open_to(self, lender: FileLender) -> ShmOffer:
        """The offer's ticket gets what this lender lends, and nothing else."""
        offer = ShmOffer(
            socket_name=self._socket_name,
            ticket=secrets.token_bytes(SECRET_BYTES),
            countersign=secrets.token_bytes(SECRET_BYTES),
        )
        self._lenders[offer] = lender
        return offer

    def watched(self) -> list[int]:
        return [*self._strangers.watched(), *(peer.fileno() for peer in self._peers)]

    def handle(self, readable: Container[int]) -> None:
        # A peer sends nothing after its ticket, so readable means that it has let go.
        for peer in [peer for peer in self._peers if peer.fileno() in readable]:
            self._peers.pop(peer).give_back()
            peer.close()
        for stranger in self._strangers.handle(readable):
            self._admit(stranger)

    def close(self) -> None:
        self._strangers.close()
        for peer in (self._listener, *self._peers):
            peer.close()

    def _admit(self, stranger: Stranger) -> None:
        peer = stranger.peer
        for offer, lender in self._lenders.items():
            if hmac.compare_digest(stranger.answer, offer.ticket):
                with suppress(OSError):
                    if lent := _grant(peer, offer, lender):
                        self._peers[peer] = lent
                        return
        peer.close()


def _grant(peer: socket.socket, offer: ShmOffer, lender: FileLender) -> LentFiles | None:
    lent = lender.lend_files()
    if lent is None:
        peer.send(msgspec.msgpack.encode(Grant(offer.countersign, None)), socket.MSG_NOSIGNAL)
        return None
    grant = msgspec.msgpack.encode(Grant(offer.countersign, lent.epoch, lent.polled))
    try:
        socket.send_fds(peer, [grant], lent.fds, socket.MSG_NOSIGNAL)
    except OSError:
        lent.give_back()
        raise
    return lent


async def connect(offer: ShmOffer, reader_regions: int | None = None) -> Attachment:
    """A reader says how many regions it is due. The caller sets the time limit."""
    regions = reader_regions or SLOT_REGIONS
    due = reader_regions or SLOT_REGIONS + DOORBELLS
    with ExitStack() as on_failure, ExitStack() as always:
        peer = on_failure.enter_context(_new_socket())
        message, fds = await _show_ticket(peer, offer, due)
        for fd in fds:
            always.callback(os.close, fd)
        epoch, polled = _terms_of(message, offer)
        if len(fds) < due:  # the kernel drops those that it has no numbers for
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        device_doorbell, own_doorbell = -1, None
        if reader_regions is None:
            device_doorbell, own_doorbell = fds[regions], os.dup(fds[regions + 1])
            on_failure.callback(os.close, own_doorbell)
        endpoint = lib.hl_shm_connect(fds[:regions], regions, device_doorbell)
        if not endpoint:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        return Attachment(
            endpoint=endpoint,
            epoch=epoch,
            description="shm",
            doorbell=None if polled else own_doorbell,
            hang_up=peer.fileno(),
            resources=on_failure.pop_all(),
        )


async def _show_ticket(peer: socket.socket, offer: ShmOffer, due: int) -> tuple[bytes, list[int]]:
    try:
        peer.connect(_abstract(offer.socket_name))
        peer.send(offer.ticket, socket.MSG_NOSIGNAL)
        await _readable(peer)
        return socket.recv_fds(peer, LONGEST_MESSAGE, due)[:2]
    except ConnectionRefusedError as error:
        raise OnAnotherMachine from error
    except OSError as error:
        raise FabricUnusable(
            f"Cannot share memory with the engine ({error.strerror}); check its log."
        ) from error


def _terms_of(message: bytes, offer: ShmOffer) -> tuple[int, bool]:
    try:
        grant = msgspec.msgpack.decode(message, type=Grant)
    except msgspec.DecodeError:
        grant = None
    if grant is None or not hmac.compare_digest(grant.countersign, offer.countersign):
        raise HostlessError("The engine went away during the handshake; check its log.")
    if grant.epoch is None:
        raise SlotsTaken
    return grant.epoch, grant.polled


async def _readable(peer: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(peer.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(peer.fileno())


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def _abstract(socket_name: str) -> str:
    return f"\0{socket_name}"
