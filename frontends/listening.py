"""Opens the HTTP port."""

import errno
import socket
from typing import Any

from ..errors import HostlessError

BACKLOG = 4096

_NOT_HERE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
_HOST_REMEDY = "give --host an address of this machine, such as 127.0.0.1, or 0.0.0.0 for all"


def bind(host: str, port: int) -> list[socket.socket]:
    """Listens on each address of `host`. With port 0, they share one free port."""
    if not 0 <= port <= 65535:
        raise HostlessError(f"There is no port {port}: give --port a number from 0 to 65535.")
    addresses = _resolve(host)
    sockets: list[socket.socket] = []
    for family, address in addresses:
        try:
            sockets.append(_listen(family, (address[0], port, *address[2:]), len(addresses) > 1))
            port = sockets[0].getsockname()[1]
        except OSError as error:
            if error.errno in _NOT_HERE:
                continue  # such as localhost's ::1 on a machine with IPv6 off
            for opened in sockets:
                opened.close()
            raise HostlessError(_explain(error, host, port)) from None
    if not sockets:
        raise HostlessError(f"This machine has no address {host!r}: {_HOST_REMEDY}.")
    return sockets


def _resolve(host: str) -> list[tuple[socket.AddressFamily, Any]]:
    name = host.strip().removeprefix("[").removesuffix("]")
    try:
        found = socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise HostlessError(f"The host {host!r} is unknown: {_HOST_REMEDY}.") from None
    return list(dict.fromkeys((family, address) for family, _, _, _, address in found))


def _listen(family: socket.AddressFamily, address: Any, one_of_several: bool) -> socket.socket:
    listener = socket.socket(family, socket.SOCK_STREAM)
    try:
        # This lets a restart past a dead server's connections. It would let two servers bind
        # too, until one of them listens: so listen now, not when the model has loaded.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, one_of_several)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


def _explain(error: OSError, host: str, port: int) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} on {host} is in use: stop what listens there, or pass another --port."
    if error.errno in (errno.EACCES, errno.EPERM):
        return f"This user may not listen on port {port}: pass a --port of 1024 or above."
    return f"Cannot listen on {host!r}, port {port} ({error.strerror}): check --host and --port."
