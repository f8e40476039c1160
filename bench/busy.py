"""Keeps cores busy."""

import os
import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from ..nic.child_process import ChildProcess
from .command import invalid

# None spins before all have started, which would slow the starting of the others.
_SPIN = "import os; os.write(1, b'.'); os.read(1, 1)\nwhile True: pass"


@contextmanager
def busy_cores(
    cpus: Collection[int], spinners_per_cpu: int, *, apart: bool = False
) -> Iterator[list[int]]:
    """Yields the ids of the spinning processes.

    Linux spreads a session's claim to CPU over the cores by its load on each. So spinners in ours
    would weaken our processes on other cores too, and `apart` gives each a session of its own.
    """
    pids = []
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        for _ in range(spinners_per_cpu * len(cpus)):
            command = [sys.executable, "-I", "-S", "-c", _SPIN]
            child = ChildProcess(command, stdout=theirs, start_new_session=apart)
            stack.callback(child.end, 0)
            os.sched_setaffinity(child.popen.pid, cpus)
            pids.append(child.popen.pid)
        theirs.close()
        if not all(ours.recv(1) for _ in pids):
            raise invalid("the spinning processes did not start", "check `ulimit -u`")
        ours.close()
        yield pids
