"""The launcher's side: runs `hostless node` on a machine, and yields what it answers."""

import asyncio
import os
import re
import signal
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from subprocess import PIPE
from typing import TypeVar

import msgspec

from ...errors import HostlessError
from . import messages
from .messages import Check, Done, Failure, Hello, Reply, Request, Start

# Both ends of ssh or srun, and then Python on a cold network file system.
HELLO_SECONDS = 120.0
EXIT_SECONDS = 3.0
NOISE_LINES = 3
NOISE_WIDTH = 300
NO_NODE_COMMAND = "invalid choice: 'node'"
NOT_FOUND = re.compile(r"execve\(\).*No such file")  # srun's words; a shell exits with 127

Wanted = TypeVar("Wanted", bound=Reply)


class NodeError(HostlessError):
    """It names the machine."""


class UnreachableError(NodeError):
    """`hostless node` never ran, so nothing was done there."""


def node_words(cluster: str, machine: str) -> list[str]:
    """What follows `hostless` for one request."""
    return ["node", "--", cluster, machine]


def keeper_words(cluster: str) -> list[str]:
    """What follows `hostless` for a keeper in the foreground, named for its Slurm node."""
    return ["node", "--keep", "--", cluster]


@dataclass(frozen=True)
class Node:
    """`command` ends up running `hostless` with `node_words` on the machine."""

    machine: str
    command: Sequence[str]
    env: Mapping[str, str] | None = None
    preamble: bytes = b""  # input for whatever runs before `hostless` does

    async def answer(self, request: Request, wanted: type[Wanted], seconds: float) -> Wanted:
        """The last reply."""
        replies = [reply async for reply in self.ask(request, seconds)]
        if not (replies and isinstance(last := replies[-1], wanted)):
            raise NodeError(f"{self.machine} gave no answer; install the same Hostless there.")
        return last

    async def ask(self, request: Request, seconds: float | None) -> AsyncGenerator[Reply, None]:
        """`seconds` bounds it all. Closing the generator hangs up."""
        now = asyncio.get_running_loop().time()
        deadline = None if seconds is None else now + seconds
        hello_seconds = min(seconds or HELLO_SECONDS, HELLO_SECONDS)
        greeted = False
        async with aclosing(await self._call()) as call:
            try:
                while True:
                    async with asyncio.timeout_at(deadline if greeted else now + hello_seconds):
                        reply = await call.receive()
                    match reply:
                        case Hello(version):
                            self._compare(version, request)
                            greeted = True
                            call.send(request)
                        case Failure(text):
                            raise NodeError(f"{self.machine}: {text}")
                        case Done():
                            return
                        case None:
                            raise self._ended(await call.status(), call.noise(), greeted)
                        case _:
                            yield reply
            except TimeoutError as error:
                kind, limit = (NodeError, seconds) if greeted else (UnreachableError, hello_seconds)
                said = f" ({noise})" if (noise := call.noise()) else ""
                raise kind(
                    f"{self.machine} has not answered in {limit:g} s{said}; check that it is up "
                    "and not overloaded."
                ) from error
            except (msgspec.DecodeError, ValueError) as error:
                raise NodeError(
                    f"{self.machine} answered in a way that this version cannot read ({error}); "
                    "install the same Hostless on every machine."
                ) from error

    async def _call(self) -> "_Call":
        try:
            process = await asyncio.create_subprocess_exec(
                *self.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=self.env,
                limit=messages.LONGEST_LINE,
                # Ctrl-C is for the caller, which may still have something to undo.
                start_new_session=True,
            )
        except OSError as error:
            raise UnreachableError(
                f"Cannot run {self.command[0]} to reach {self.machine} ({error.strerror}); "
                "install it, or put it on the PATH."
            ) from error
        return _Call(process, self.preamble)

    def _compare(self, version: str, request: Request) -> None:
        """A cluster can still be looked at and stopped after an upgrade."""
        if isinstance(request, Check | Start) and version != messages.own_version():
            raise UnreachableError(
                f"{self.machine} has Hostless {version}, and this machine has "
                f"{messages.own_version()}; install the same version on both."
            )

    def _ended(self, status: int | None, noise: str, greeted: bool) -> NodeError:
        said = noise or f"exit status {status}"
        if greeted:
            return NodeError(f"The connection to {self.machine} broke ({said}); try again.")
        if NO_NODE_COMMAND in noise:
            return UnreachableError(
                f"The Hostless on {self.machine} is too old to join a cluster; install version "
                f"{messages.own_version()} there."
            )
        if status in (126, 127) or NOT_FOUND.search(noise):
            return UnreachableError(
                f"{self.machine} cannot run `hostless` ({said}); install it there, or give its "
                f"path as `hostless` under [machine.{_toml_key(self.machine)}]."
            )
        return UnreachableError(
            f"Cannot reach {self.machine} ({said}); check that "
            f"`{os.path.basename(self.command[0])}` gets there with no prompt."
        )


class _Call:
    """Its standard input stays open, so that the node can tell when the caller has gone."""

    def __init__(self, process: asyncio.subprocess.Process, preamble: bytes) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._input.write(preamble)
        self._complaints = deque[bytes](maxlen=2)
        self._banner = b""
        self._listening = asyncio.create_task(self._listen(process.stderr))

    def send(self, request: Request) -> None:
        self._input.write(messages.encode(request))

    async def receive(self) -> Reply | Hello | Failure | Done | None:
        while line := await self._output.readline():
            if (start := line.find(messages.MARK)) >= 0 and line.endswith(b"\n"):
                return messages.decode_reply(line[start:])
            self._banner = line.strip() or self._banner
        return None

    def noise(self) -> str:
        """The last of what it printed besides messages."""
        text = (b"".join(self._complaints).strip() or self._banner).decode(errors="replace")
        lines = [line.strip()[:NOISE_WIDTH] for line in text.splitlines() if line.strip()]
        return " / ".join(lines[-NOISE_LINES:])

    async def status(self) -> int | None:
        exited = asyncio.create_task(self._process.wait())
        await asyncio.wait([exited, self._listening], timeout=EXIT_SECONDS)
        exited.cancel()
        return self._process.returncode

    async def aclose(self) -> None:
        self._input.close()
        unread = asyncio.create_task(self._listen(self._output))
        try:
            for number in (signal.SIGTERM, signal.SIGKILL):
                if await self.status() is None:
                    self._signal(number)
            await self.status()
        finally:
            unread.cancel()
            self._listening.cancel()
            if self._process.returncode is None:
                self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def _listen(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(4096):
            self._complaints.append(chunk)


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
