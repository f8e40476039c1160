"""An engine on this machine that lives and dies with this process."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Sequence

from ..errors import HostlessError
from ..nic.address import LOOPBACK, Address
from ..nic.child_process import ChildProcess
from ..nic.cluster_key import ClusterKey

EXIT_SECONDS = 5.0


class LocalEngine:
    """The engine writes lines to its tether, a socket: its address, and why it failed if it does.

    It stops when this end of the tether is shut, and on no signal: a frontend has to finish its
    requests first.
    """

    def __init__(self, arguments: Sequence[str], remedy: str = "start the server again") -> None:
        """`remedy` is for an engine that exits and does not say why."""
        self._remedy = remedy
        self.key = ClusterKey.random()
        self._tether, theirs = socket.socketpair()
        own = ["--listen", f"{LOOPBACK}:0", "--tether", str(theirs.fileno())]
        own += ["--shutdown-timeout", "0", "--fabric", "shm"]
        with theirs:
            self._child = ChildProcess(
                [sys.executable, "-P", "-m", "hostless.cli", "engine", *own, *arguments],
                env=os.environ | self.key.environment(),
                pass_fds=[theirs.fileno()],
            )
        self._tether.setblocking(False)
        self._unread = b""

    async def address(self) -> Address:
        """Waits for the model to load, which takes as long as its download does."""
        kind, text = await self._next_line()
        if kind != "ready":
            raise await self._failure(text)
        return Address.parse(text)

    async def ended(self) -> HostlessError:
        """Waits for a running engine to exit."""
        _, text = await self._next_line()
        return await self._failure(text)

    def close(self) -> None:
        self._tether.shutdown(socket.SHUT_WR)
        self._child.end(EXIT_SECONDS)
        self._tether.close()

    def disown(self) -> None:
        """For a fork of this process, which must neither stop the engine nor keep it alive."""
        self._child.disown()

    async def _next_line(self) -> tuple[str, str]:
        loop = asyncio.get_running_loop()
        while b"\n" not in self._unread and (more := await loop.sock_recv(self._tether, 4096)):
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        kind, _, text = line.decode().partition(" ")
        return kind, text

    async def _failure(self, text: str) -> HostlessError:
        if text:
            return HostlessError(text)
        code = await asyncio.to_thread(self._child.end, EXIT_SECONDS)
        if code == -signal.SIGKILL:
            return HostlessError(
                "The engine was killed, perhaps for lack of memory; if so, lower --kv-cache-tokens."
            )
        return HostlessError(f"The engine exited with status {code}; {self._remedy}.")
