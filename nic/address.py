"""HOST:PORT, as a user types it."""

import socket
from typing import NamedTuple

from ..errors import HostlessError

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Takes HOST:PORT, [IPV6]:PORT, and a port alone, which means loopback."""
        host, _, port = text.strip().removeprefix("tcp://").rstrip("/").rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
            raise ValueError(f"{text!r} is not HOST:PORT with a port up to 65535")
        if "/" in host:
            raise ValueError(f"{text!r} is a URL; give only HOST:PORT")
        if ":" in host and not (host.startswith("[") and host.endswith("]")):
            raise ValueError(f"{text!r} is not HOST:PORT; write an IPv6 address like [::1]:5600")
        return cls(host.strip("[]") or LOOPBACK, int(port))

    def resolve(self) -> "Address":
        """With a numeric host. IPv4 is preferred, so that both ends pick the same for a name."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise HostlessError(
                f"The host name {self.host!r} does not resolve; check it, or give an IP address."
            ) from error
        *_, location = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return Address(str(location[0]), self.port)

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"
