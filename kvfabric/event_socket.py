"""Puts a ZeroMQ socket at the ADDRESS of `--kv-events`."""

import errno
import os
import socket
from pathlib import Path

import zmq

from ..errors import HostlessError
from ..nic.address import Address

FORMS = "give tcp://*:PORT, HOST:PORT or ipc://PATH"
IPC = "ipc://"


def attach(publisher: "zmq.Socket[bytes]", text: str) -> str:
    """Binds an address of this machine, and connects to any other. Says which, for the log."""
    text = text.strip()
    try:
        if text.startswith(IPC):
            publisher.bind(IPC + _vacant_path(text.removeprefix(IPC)))
        else:
            typed, numeric = _parse(text)
            publisher.ipv6 = numeric.is_ipv6
            if not _is_of_this_machine(numeric):
                publisher.connect(f"tcp://{typed}")  # by name, which may come to mean another host
                return f"to the subscriber at tcp://{typed}"
            publisher.bind(f"tcp://{numeric}")
    except (zmq.ZMQError, OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else error
        raise HostlessError(
            f"Cannot publish KV events on {text} ({cause}); give --kv-events another address."
        ) from error
    return f"on {publisher.getsockopt_string(zmq.LAST_ENDPOINT)}"


def _parse(text: str) -> tuple[Address, Address]:
    try:
        address = Address.parse(text)
    except ValueError as error:
        raise HostlessError(f"--kv-events cannot take {text!r}; {FORMS}.") from error
    if address.host == "*":
        address = address._replace(host="0.0.0.0")
    return address, address.resolve()


def _is_of_this_machine(address: Address) -> bool:
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address.host, 0))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                return False
            raise
    return True


def _vacant_path(path: str) -> str:
    """ZeroMQ deletes whatever is at the path, be it a file or another engine's socket."""
    if not path:
        raise HostlessError(f"--kv-events cannot take {IPC!r}; {FORMS}.")
    path = os.path.expanduser(path)
    if os.path.lexists(path) and not _is_dead_socket(path):
        raise OSError(errno.EADDRINUSE, path)
    return path


def _is_dead_socket(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return Path(path).is_socket() and probe.connect_ex(path) == errno.ECONNREFUSED
