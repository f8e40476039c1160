"""One worker process, as its supervisor sees it."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from ...errors import HostlessError
from ...nic.child_process import ChildProcess
from ..plan import Plan
from .handover import Inbox
from .messages import Drained, Failed, Hello, Ready

EXIT_SECONDS = 2.0


class WorkerProcess:
    """It starts at once, and imports what it needs while the plan is still unknown."""

    def __init__(self, worker: int, workers: int, board_fd: int) -> None:
        self._name = f"Worker {worker}"
        try:
            self.inbox = Inbox()
            ours, theirs = socket.socketpair()
            fds = [theirs.fileno(), self.inbox.receiver.fileno(), board_fd]
            words = [str(number) for number in (worker, workers, *fds)]
            with theirs:
                self._child = ChildProcess(
                    [sys.executable, "-P", "-m", "hostless.cli.worker", *words], pass_fds=fds
                )
        except OSError as error:
            raise HostlessError(
                f"{self._name} cannot be started ({error.strerror}); ask for fewer --workers."
            ) from None
        self._line = Connection(ours.detach())
        self.drained = asyncio.Event()  # or closed

    async def start(self, plan: Plan) -> Ready:
        message = await self._hear()
        if isinstance(message, Hello):
            self.tell(plan)
            message = await self._hear()
        if not isinstance(message, Ready):
            raise await self._failure(message)
        return message

    async def ended(self) -> HostlessError:
        while isinstance(message := await self._hear(), Drained):
            self.drained.set()
        return await self._failure(message)

    def tell(self, message: object) -> None:
        with suppress(OSError):  # it has died, which is heard of elsewhere
            self._line.send(message)

    def close(self) -> None:
        """Kills it if it still runs. It may be called again."""
        self._child.end(0)
        self._line.close()
        self.inbox.close()
        self.drained.set()

    async def _hear(self) -> object:
        """None once it has gone."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(fd := self._line.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(fd)
        os.set_blocking(fd, True)  # uvloop undoes it, and a plan may be more than one write
        try:
            return self._line.recv()
        except (EOFError, OSError):
            return None

    async def _failure(self, last_words: object) -> HostlessError:
        code = await asyncio.to_thread(self._child.end, EXIT_SECONDS)
        if isinstance(last_words, Failed):
            return HostlessError(last_words.cause)
        if code == -signal.SIGKILL:
            return HostlessError(f"{self._name} was killed, perhaps for lack of memory.")
        return HostlessError(f"{self._name} exited with status {code}.")
