"""The handshake's ZeroMQ sockets.

Both CURVE key pairs come from the cluster key, so only its holders can ask or answer.
"""

from typing import Any

import zmq
import zmq.asyncio
from zmq.utils import z85

from .address import Address
from .cluster_key import ClusterKey

LONGEST_HELLO = 512 * 2**10
LONGEST_ANSWER = 256 * 2**20
# For each peer. A server drops answers past its bound, and fetches may end in a burst.
QUEUED_HELLOS = 4
QUEUED_ANSWERS = 128


def server_socket(context: Any, address: Address, key: ClusterKey) -> Any:
    socket = _new_socket(context, zmq.ROUTER, address, LONGEST_HELLO)
    socket.rcvhwm, socket.sndhwm = QUEUED_HELLOS, QUEUED_ANSWERS
    socket.curve_server = True
    socket.curve_secretkey = _secret(key, "engine")
    return socket


def client_socket(
    context: zmq.asyncio.Context, address: Address, key: ClusterKey
) -> zmq.asyncio.Socket:
    """For a numeric address, and not yet connected."""
    socket: zmq.asyncio.Socket = _new_socket(context, zmq.DEALER, address, LONGEST_ANSWER)
    socket.hwm = QUEUED_HELLOS
    socket.curve_secretkey = _secret(key, "frontend")
    socket.curve_publickey = zmq.curve_public(_secret(key, "frontend"))
    socket.curve_serverkey = zmq.curve_public(_secret(key, "engine"))
    return socket


def _new_socket(context: Any, kind: int, address: Address, longest_message: int) -> Any:
    socket = context.socket(kind)
    socket.ipv6 = address.is_ipv6
    socket.maxmsgsize = longest_message
    socket.linger = 0
    return socket


def _secret(key: ClusterKey, role: str) -> bytes:
    return bytes(z85.encode(key.derive(f"curve {role}")))
