"""Starts a program, and ends it with all that it started."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from ..errors import HostlessError

STOP_TIMEOUT_S = 10.0
_PR_SET_PDEATHSIG = 1

Process = subprocess.Popen[bytes]


def spawn(command: Sequence[str], log: IO[bytes], environment: Mapping[str, str]) -> Process:
    """In a process group of its own, which `end` ends."""
    prctl = ctypes.CDLL(None).prctl
    try:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
            # If we are killed outright, the kernel ends it for us.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        raise HostlessError(
            f"cannot run {command[0]!r}: {error.strerror}; check the program's path"
        ) from None


def end(process: Process) -> None:
    try:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait(STOP_TIMEOUT_S)


def last_line(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]
