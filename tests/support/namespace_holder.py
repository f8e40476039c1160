"""Keeps a new network namespace alive, and hands out its sockets over standard input.

When that closes, it kills every other process in the namespace, daemons included.
"""

import os
import signal
import socket
import time
from contextlib import suppress


def network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


def main():
    ours = network_of("self")
    assert ours not in (None, network_of(os.getppid())), "this runs only under `unshare --net`"
    assert "eth0" not in dict(socket.if_nameindex()).values(), "the namespace is not new"
    channel = socket.socket(fileno=0)
    with suppress(OSError):
        channel.send(b"!")
        while channel.recv(1):
            with socket.socket() as fresh:
                socket.send_fds(channel, [b"!"], [fresh.fileno()])
    while left := [
        int(pid)
        for pid in os.listdir("/proc")
        if pid.isdigit() and int(pid) != os.getpid() and network_of(pid) == ours
    ]:
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


if __name__ == "__main__":
    main()
