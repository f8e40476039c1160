"""One run of a role. It dies with the keeper, and takes what it started with it."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ...nic.child_process import BROADCAST_SIGNALS, ChildProcess
from .recipes import Recipe

# For a killed process to go. One that is stuck in a driver may never.
DEATH_SECONDS = 10.0
READ_BYTES = 2**16


class Process:
    def __init__(self, recipe: Recipe, on_output: Callable[[bytes], None]) -> None:
        def prepare() -> None:
            recipe.pairing.confine()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, BROADCAST_SIGNALS)

        self._child = ChildProcess(
            recipe.command,
            env=recipe.env,
            cwd=recipe.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
            preexec_fn=prepare,
        )
        self.pid = self._child.popen.pid
        assert self._child.popen.stdout
        self._output = self._child.popen.stdout
        self._on_output = on_output
        self._silent = asyncio.Event()  # once all that it started have gone too
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._output, self._read)
        self.ended = asyncio.create_task(self._end())

    async def stop(self, seconds: float) -> bool:
        """Whether it exited by itself."""
        if self._child.popen.returncode is None:
            os.kill(self.pid, signal.SIGTERM)
            self._signal_all(signal.SIGCONT)
        in_time, _ = await asyncio.wait([self.ended], timeout=seconds)
        if not in_time:
            self._signal_all(signal.SIGKILL)
            await asyncio.wait([self.ended], timeout=DEATH_SECONDS)
        return bool(in_time)

    async def _end(self) -> int:
        waiter = ThreadPoolExecutor(1)
        # Until it is reaped, no other process can get its id.
        exited = waiter.submit(os.waitid, os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        waiter.shutdown(wait=False)
        await asyncio.wrap_future(exited)
        self._signal_all(signal.SIGKILL)
        status = self._child.end(0)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._silent.wait(), DEATH_SECONDS)
        self._loop.remove_reader(self._output)
        self._output.close()
        return status

    def _read(self) -> None:
        if output := os.read(self._output.fileno(), READ_BYTES):
            self._on_output(output)
        else:
            self._loop.remove_reader(self._output)
            self._silent.set()

    def _signal_all(self, number: int) -> None:
        if self._child.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)
