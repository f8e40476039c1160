"""Starts a process that only its parent stops, and that cannot outlive its parent."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

# A terminal or a service manager sends these to all our processes at once.
BROADCAST_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class ChildProcess:
    """Its standard input is a lifeline: a pipe that closes when this process ends, however it ends.

    The kernel then kills the child, even one that is stopped or stuck.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, BROADCAST_SIGNALS)  # which it inherits
        try:
            self.popen = subprocess.Popen(command, stdin=theirs, **options)
            fcntl.fcntl(theirs, fcntl.F_SETOWN, self.popen.pid)
            fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            self._lifeline.close()
            raise
        finally:
            os.close(theirs)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def disown(self) -> None:
        """For a fork of its parent, whose copy of the lifeline would keep it alive."""
        self._lifeline.close()

    def end(self, patience: float) -> int:
        """Gives it `patience` seconds to exit by itself, then kills it. Returns its status."""
        self.popen.send_signal(signal.SIGCONT)
        try:
            self.popen.wait(patience)
        except subprocess.TimeoutExpired:
            self.popen.kill()
        self._lifeline.close()
        return self.popen.wait()
