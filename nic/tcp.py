"""The `tcp` fabric: a native thread of the host plays the NIC for each peer.

The network can be read, so each end proves that it knows the offer's secret by signing both ends'
fresh nonces. What follows is neither encrypted nor signed, as on RoCE.
"""

import asyncio
import errno
import hmac
import logging
import os
import secrets
import socket
import struct
from collections.abc import Container
from contextlib import ExitStack, suppress
from typing import Any

import msgspec

from .._native import ffi, lib
from ..errors import HostlessError
from .address import Address
from .fabric import Access, Attachment, FabricUnusable, Lender, SlotsTaken
from .readers import View
from .strangers import Stranger, Strangers

log = logging.getLogger(__name__)

SECRET_BYTES = NONCE_BYTES = PROOF_BYTES = 32
GRANT = struct.Struct("<QQ")  # 1 and the epoch, or two zeros if there is no room
# A machine that dies sends no FIN, and a reader has no heartbeat. So the kernel asks.
KEEPALIVE_SECONDS = 10
LONGEST_SILENCE_SECONDS = 30
CONGESTION_NAME_BYTES = 16


class TcpOffer(msgspec.Struct, frozen=True, kw_only=True):
    """Sent inside the encrypted handshake."""

    port: int
    secret: bytes


def avoid_pacing(unconnected: socket.socket) -> None:
    """BBR sets a timer for each packet and holds a burst to the rate that it saw last.

    Any other choice of the system's stays, and Reno is the one that every user may select. It has
    to come first: a connection that began with BBR stays paced.
    """
    option = socket.IPPROTO_TCP, socket.TCP_CONGESTION
    with suppress(OSError):  # a sandbox may lack the option
        if unconnected.getsockopt(*option, CONGESTION_NAME_BYTES).startswith(b"bbr"):
            unconnected.setsockopt(*option, b"reno")


def bind(address: Address) -> socket.socket:
    """Listens at a numeric address. Peers wait there until a `TcpListener` takes them."""
    try:
        family, location = _locate(address)
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            avoid_pacing(listener)
            listener.bind(location)
            listener.listen(socket.SOMAXCONN)
            on_failure.pop_all()
            return listener
    except OSError as error:
        cause = "that port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise HostlessError(
            f"Cannot listen for the tcp fabric on {address}: {cause}; "
            "choose another port with --tcp-port, or another address with --listen."
        ) from error


class TcpListener:
    """It owns neither the listening socket nor the connections, which belong to their loans."""

    def __init__(self, listening_socket: socket.socket) -> None:
        self._port = listening_socket.getsockname()[1]
        self._lenders: dict[TcpOffer, Lender] = {}
        self._strangers = Strangers(
            listening_socket, challenge_bytes=NONCE_BYTES, answer_bytes=NONCE_BYTES + PROOF_BYTES
        )

    def open_to(self, lender: Lender) -> TcpOffer:
        """The offer's secret gets what this lender lends, and nothing else."""
        offer = TcpOffer(port=self._port, secret=secrets.token_bytes(SECRET_BYTES))
        self._lenders[offer] = lender
        return offer

    def watched(self) -> list[int]:
        return self._strangers.watched()

    def handle(self, readable: Container[int]) -> None:
        for stranger in self._strangers.handle(readable):
            with stranger.peer, suppress(OSError):
                self._admit(stranger)

    def close(self) -> None:
        self._strangers.close()

    def _admit(self, stranger: Stranger) -> None:
        nonces = stranger.challenge + stranger.answer[:NONCE_BYTES]
        proof = stranger.answer[NONCE_BYTES:]
        for offer, lender in self._lenders.items():
            if hmac.compare_digest(proof, _proof(offer, b"frontend", nonces)):
                _grant(stranger.peer, offer, nonces, lender)


def _grant(peer: socket.socket, offer: TcpOffer, nonces: bytes, lender: Lender) -> None:
    def send(grant: bytes) -> None:
        peer.sendall(grant + _proof(offer, b"engine", nonces + grant), socket.MSG_NOSIGNAL)

    def expose(access: Access) -> Any:
        send(GRANT.pack(1, access.epoch))
        if not any(region.writable for region in access.regions):
            _notice_silence(peer)
        return _start_target(peer, access, lender.doorbell)

    if lender.lend(expose, polled=False) is None:
        send(GRANT.pack(0, 0))


def _notice_silence(peer: socket.socket) -> None:
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * LONGEST_SILENCE_SECONDS)


def _start_target(peer: socket.socket, access: Access, doorbell: int) -> Any:
    regions, blocks_fd = access.regions, access.blocks_fd if isinstance(access, View) else -1
    target = lib.hl_tcp_expose(peer.detach(), regions, len(regions), doorbell, blocks_fd)
    if not target:
        error = OSError(ffi.errno, os.strerror(ffi.errno))
        log.warning("Cannot start a thread for a peer (%s); raise `ulimit -u`", error.strerror)
        raise error
    return target


async def connect(offer: TcpOffer, engine: Address, *, reader: bool = False) -> Attachment:
    """`engine` is the numeric address of the handshake. The caller sets the time limit."""
    address = Address(engine.host, offer.port)
    family, location = _locate(address)
    with socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as peer:
        avoid_pacing(peer)
        try:
            await asyncio.get_running_loop().sock_connect(peer, location)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise FabricUnusable(
                f"Cannot reach the engine's tcp fabric at {address} ({cause}); "
                "fix its port with the engine's --tcp-port, and open that in the firewall."
            ) from error
        try:
            grant = await _authenticate(peer, offer)
        except (OSError, EOFError):
            grant = None
        if grant is None:
            raise FabricUnusable(
                f"The tcp fabric at {address} failed authentication; unless the engine has just "
                "restarted, check that the firewall passes its --tcp-port on to it."
            )
        lent, epoch = GRANT.unpack(grant)
        if not lent:
            raise SlotsTaken
        if reader:
            _notice_silence(peer)
        fd = peer.detach()
        return Attachment(
            endpoint=lib.hl_tcp_connect(fd), epoch=epoch, description=f"tcp to {address}", socket=fd
        )


async def _authenticate(peer: socket.socket, offer: TcpOffer) -> bytes | None:
    """The engine's grant, or None if its proof is wrong."""
    nonce = secrets.token_bytes(NONCE_BYTES)
    nonces = await _receive(peer, NONCE_BYTES) + nonce
    peer.sendall(nonce + _proof(offer, b"frontend", nonces), socket.MSG_NOSIGNAL)
    grant = await _receive(peer, GRANT.size)
    proof = await _receive(peer, PROOF_BYTES)
    return grant if hmac.compare_digest(proof, _proof(offer, b"engine", nonces + grant)) else None


async def _receive(peer: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        more = await asyncio.get_running_loop().sock_recv(peer, size - len(received))
        if not more:
            raise EOFError
        received += more
    return received


def _proof(offer: TcpOffer, role: bytes, signed: bytes) -> bytes:
    return hmac.digest(offer.secret, b"hostless tcp " + role + signed, "sha256")


def _locate(address: Address) -> tuple[socket.AddressFamily, Any]:
    """Unlike a plain pair, the location keeps the interface of a link-local IPv6 address."""
    family, *_, location = socket.getaddrinfo(
        *address, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
    )[0]
    return family, location
