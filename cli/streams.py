"""A server goes on when its standard streams are closed, or nobody reads them any more."""

import os
import sys
from contextlib import suppress


def reopen_closed() -> None:
    """Otherwise a socket would take the free number, and get what is printed."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _point_at_nothing(fd)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r", errors="backslashreplace"))


def announce(text: str) -> None:
    with suppress(OSError):
        print(text, flush=True)


def drop_unwritable() -> None:
    """Python would report it as it exits, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _point_at_nothing(stream.fileno())


def _point_at_nothing(fd: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing != fd:
        os.dup2(nothing, fd)
        os.close(nothing)
    os.set_inheritable(fd, True)
