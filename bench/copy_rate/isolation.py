"""A network namespace with only loopback, because Mooncake listens on every interface."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from ...errors import HostlessError

UNSHARE = ["unshare", "--map-root-user", "--net"]
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1  # SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP
_REQUEST = struct.Struct("16sH22x")  # ifreq


def isolate() -> None:
    """Returns only where no interface but loopback is up. Elsewhere the command starts again."""
    with socket.socket() as control:
        flags = {name: _flags(control, name) for _, name in socket.if_nameindex()}
        loopback = flags.pop("lo")
        if any(each & _UP for each in flags.values()):
            _restart_in_namespace()
        if not loopback & _UP:
            try:
                fcntl.ioctl(control, _SET_FLAGS, _REQUEST.pack(b"lo", loopback | _UP))
            except PermissionError:
                _restart_in_namespace()


def _flags(control: socket.socket, name: str) -> int:
    answer = fcntl.ioctl(control, _GET_FLAGS, _REQUEST.pack(name.encode(), 0))
    return int(_REQUEST.unpack(answer)[1])


def _restart_in_namespace() -> None:
    try:
        subprocess.run([*UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise HostlessError(
            f"`{' '.join(UNSHARE)}` fails here, and Mooncake would listen on every interface; "
            "allow user namespaces, or run in a container with no network."
        ) from None
    os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.orig_argv[1:]])
