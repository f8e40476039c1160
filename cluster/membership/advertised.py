"""The address under which a node registers: one that other machines can dial."""

import fcntl
import logging
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from ...nic.address import LOOPBACK, Address

log = logging.getLogger(__name__)

ROUTES = Path("/proc/net/route")
_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_REQUEST = struct.Struct("16s4x4s16x")  # ifreq, with a sockaddr_in


def advertised(listening: Address, chosen: Address | None, etcd: Address) -> Address:
    """Unless one is `chosen`, a wildcard becomes this machine's address on the way to etcd, which
    all nodes reach. Where that is loopback, it becomes the address of the main interface.
    """
    if chosen:
        return Address(chosen.host, chosen.port or listening.port)
    families = [socket.AF_INET6, socket.AF_INET] if listening.is_ipv6 else [socket.AF_INET]
    sources = filter(None, (_source_towards(etcd, family) for family in families))
    outward = next((host for host in sources if not ip_address(host).is_loopback), None)
    if ip_address(listening.host).is_unspecified:
        return Address(outward or _main_address() or LOOPBACK, listening.port)
    if outward and ip_address(listening.host).is_loopback:
        log.warning(
            "Only this machine can dial %s; for others, give --listen %s",
            listening,
            Address(outward, listening.port),
        )
    return listening


def _source_towards(peer: Address, family: int) -> str | None:
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        *_, destination = socket.getaddrinfo(*peer, family, socket.SOCK_DGRAM)[0]
        probe.connect(destination)  # which picks a route, and sends nothing
        return str(probe.getsockname()[0])
    return None


def _main_address() -> str | None:
    """That of the interface with the widest route."""
    with suppress(OSError), socket.socket() as control:
        routes = [line.split()[:8] for line in ROUTES.read_text().splitlines()[1:]]
        ranked = [
            (int(mask, 16).bit_count(), int(metric), name) for name, *_, metric, mask in routes
        ]
        for *_, name in sorted(ranked):
            with suppress(OSError):
                answer = fcntl.ioctl(control, _GET_ADDRESS, _REQUEST.pack(name.encode(), b""))
                return socket.inet_ntoa(_REQUEST.unpack(answer)[1])
    return None
