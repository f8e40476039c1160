"""An engine on this machine that lives and dies with this process."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

from ..errors import HostlessError
from ..nic.address import LOOPBACK, Address
from ..nic.cluster_key import ClusterKey

EXIT_SECONDS = 5.0


class LocalEngine:
    """The engine writes lines to its tether, a socket: its address, and why it failed if it does.

    It exits when the tether closes, so it cannot outlive this process.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.key = ClusterKey.random()
        self._tether, theirs = socket.socketpair()
        own = ["--listen", f"{LOOPBACK}:0", "--tether", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hostless.cli", "engine", *own, *arguments],
                stdin=subprocess.DEVNULL,
                env=os.environ | self.key.environment(),
                pass_fds=[theirs.fileno()],
                # Ctrl-C must reach the frontend alone, which lets its requests finish first.
                process_group=0,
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
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._tether.close()

    async def _next_line(self) -> tuple[str, str]:
        loop = asyncio.get_running_loop()
        while b"\n" not in self._unread and (more := await loop.sock_recv(self._tether, 4096)):
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        kind, _, text = os.fsdecode(line).partition(" ")
        return kind, text

    async def _failure(self, text: str) -> HostlessError:
        if text:
            return HostlessError(text)
        code = await asyncio.to_thread(self._process.wait, EXIT_SECONDS)
        if code == -signal.SIGKILL:
            return HostlessError(
                "The engine was killed, perhaps for lack of memory; if so, lower --kv-cache-tokens."
            )
        return HostlessError(f"The engine exited with status {code}; start the server again.")
