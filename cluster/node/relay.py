"""Passes a request on to the keeper, and copes with one that is late, stuck or dying."""

import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from ...errors import HostlessError
from . import messages
from .folder import Folder
from .messages import Done, Failure, Hello, Reply, Request, Stop, Stopped

APPEAR_SECONDS = 120.0  # for a keeper that is starting
LOCK_SECONDS = 10.0  # for one that holds the lock and does not listen
HELLO_SECONDS = 20.0
POLL_SECONDS = 0.05


class KeeperGoneError(HostlessError):
    pass


def detach_keeper(folder: Folder) -> "subprocess.Popen[bytes]":
    """It exits if it has not been sent `Start` by the time that this process ends."""
    words = ["node", "--keep", "--detached", "--", folder.cluster, folder.machine]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "hostless.cli", *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def await_keeper(folder: Folder, started: "subprocess.Popen[bytes] | None" = None) -> socket.socket:
    deadline = time.monotonic() + APPEAR_SECONDS
    while not (keeper := folder.connect()):
        if started and started.poll() is not None:
            said = started.communicate()[1].decode(errors="replace").strip().splitlines()
            raise HostlessError((said or ["The keeper was killed."])[-1].removeprefix("hostless: "))
        if time.monotonic() > deadline:
            raise HostlessError(
                f"No keeper has appeared in {folder.path} in {APPEAR_SECONDS:g} s; under Slurm, "
                "see the job's output."
            )
        time.sleep(POLL_SECONDS)
    return keeper


def relay(request: Request, keeper: socket.socket, folder: Folder) -> Iterator[Reply]:
    pid = struct.unpack("3i", keeper.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    keeper.settimeout(HELLO_SECONDS)
    try:
        with keeper, keeper.makefile("rb") as lines, suppress(ConnectionError):
            while (line := lines.readline(messages.LONGEST_LINE)).endswith(b"\n"):
                match reply := messages.decode_reply(line):
                    case Hello():
                        keeper.settimeout(None)  # from here on, the caller's limit applies
                        keeper.sendall(messages.encode(request))
                    case Failure(text):
                        raise HostlessError(text)
                    case Done():
                        return
                    case Stopped() if _is_meant(request, folder):
                        _await_exit(folder)
                        yield reply
                    case _:
                        yield reply
    except TimeoutError:
        if not (isinstance(request, Stop) and pid):
            raise HostlessError(
                f"The keeper, process {pid}, has not answered in {HELLO_SECONDS:g} s; "
                "`hostless down` kills it and its roles."
            ) from None
        yield _kill(request, pid, folder)
        return
    raise KeeperGoneError("The keeper has died, and its roles with it; see `hostless logs`.")


def _is_meant(request: Request, folder: Folder) -> bool:
    running = trace.report.launch_id if (trace := folder.trace()) else ""
    return isinstance(request, Stop) and (not running or request.launch_id in (None, running))


def _kill(request: Stop, pid: int, folder: Folder) -> Stopped:
    if not _is_meant(request, folder):
        return Stopped(was_up=False)
    roles = trace.report.roles if (trace := folder.trace()) else ()
    os.kill(pid, signal.SIGKILL)
    _await_exit(folder, clear=True)
    return Stopped(was_up=True, killed=(messages.KEEPER, *(role.name for role in roles)))


def _await_exit(folder: Folder, *, clear: bool = False) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while (lock := folder.lock()) is None and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    if lock is not None:
        with open(lock):
            if clear:
                folder.clear()
