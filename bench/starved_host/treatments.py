"""What is done to a host process. Each treatment checks that it held from start to end."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...errors import HostlessError
from .. import process_stats
from ..busy import busy_cores
from ..command import invalid

STATES = ("idle", "starved", "frozen")
SPINNERS = 8
STOP_TIMEOUT_S, POLL_S = 10.0, 0.002


def split_cores() -> tuple[set[int], set[int]]:
    """One physical core for the host, and the rest for the device, the frontend and the client."""
    allowed = os.sched_getaffinity(0)

    def core_of(cpu: int) -> str:
        with suppress(OSError):
            return Path(
                f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
            ).read_text()
        return str(cpu)

    hosts = {cpu for cpu in allowed if core_of(cpu) == core_of(max(allowed))}
    if hosts == allowed:
        raise HostlessError("the host and the device each need a core; run it where there are two")
    return hosts, allowed - hosts


@dataclass(frozen=True)
class Host:
    pid: int  # a child of ours
    cpus: set[int]  # of the core that is kept for it

    def confine(self) -> None:
        """Each of its threads. A CPU device is another process, and stays where it is."""
        for thread in process_stats.threads(self.pid):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, self.cpus)

    @asynccontextmanager
    async def held(self, state: str) -> AsyncIterator[None]:
        if state == "idle":
            yield
        else:
            async with self._starved() if state == "starved" else self._frozen():
                yield

    @asynccontextmanager
    async def _starved(self) -> AsyncIterator[None]:
        with busy_cores(self.cpus, SPINNERS, apart=True) as spinners:
            yield
            if not all(map(process_stats.is_runnable, spinners)):
                raise invalid("a busy process stopped spinning")

    @asynccontextmanager
    async def _frozen(self) -> AsyncIterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            for _ in range(round(STOP_TIMEOUT_S / POLL_S)):
                if stopped := process_stats.is_stopped(self.pid):
                    break
                await asyncio.sleep(POLL_S)
            yield
            if not (stopped and process_stats.is_stopped(self.pid)):
                raise invalid("the host did not stay stopped", "run it with no debugger or tracer")
        finally:
            os.kill(self.pid, signal.SIGCONT)
