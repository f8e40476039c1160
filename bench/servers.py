"""Starts the servers under test, and ends them whatever happens."""

import asyncio
import ctypes
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NoReturn, TypeVar

import uvloop
from prometheus_client.parser import text_string_to_metric_families

from ..errors import HostlessError
from ..nic.address import LOOPBACK
from .client import Client
from .reply import one_line

HOSTLESS_COMMAND = (sys.executable, "-P", "-m", "hostless.cli")
START_TIMEOUT_S = 120.0
REQUEST_TIMEOUT_S = 600.0
STOP_TIMEOUT_S = 10.0
HEALTH_POLL_S = 0.02
_PR_SET_PDEATHSIG = 1

T = TypeVar("T")


@dataclass(frozen=True)
class Launch:
    """How to start a server, all but its port."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    started_at: float
    client: Client
    model: str

    async def figures(self, name: str, **labels: str) -> list[int]:
        """Of a Hostless server: each sample of that metric that has these labels."""
        _, page = await self.client.get("/metrics")
        return [
            int(sample.value)
            for family in text_string_to_metric_families(page.decode())
            for sample in family.samples
            if sample.name == f"hostless:{name}" and labels.items() <= sample.labels.items()
        ]


def engine_command(subcommand: str, model: str, *flags: str) -> list[str]:
    """Of `serve` or `engine`. Speculation would flatter a benchmark's repetitive text, so it is off
    unless `flags` turn it on.
    """
    return [*HOSTLESS_COMMAND, subcommand, model, "--speculate", "off", *flags]


def serve_launch(model: str, *flags: str, name: str = "Hostless") -> Launch:
    return Launch(name, engine_command("serve", model, *flags), os.environ)


async def until_signalled(run: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the run, which ends the servers on its way out."""
    task = asyncio.create_task(run)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await task


def run_and_exit(benchmark: Coroutine[Any, Any, int | None]) -> NoReturn:
    """With the benchmark's status, or with one line on why it did not finish."""
    try:
        sys.exit(uvloop.run(until_signalled(benchmark)))
    except HostlessError as error:
        sys.exit(f"error: {error}")
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("interrupted")


@asynccontextmanager
async def running(launch: Launch) -> AsyncIterator[Server]:
    port = free_port()
    async with Client(f"http://{LOOPBACK}:{port}", REQUEST_TIMEOUT_S) as client:
        started_at = time.perf_counter()
        with (
            tempfile.TemporaryFile("a+b") as log,
            spawned(launch, log, "--port", str(port)) as process,
        ):
            while not await _is_healthy(client):
                if (status := process.poll()) is not None:
                    raise start_failure(launch, f"exited with status {status}", log)
                if time.perf_counter() - started_at > START_TIMEOUT_S:
                    raise start_failure(launch, f"was not ready in {START_TIMEOUT_S:g} s", log)
                await asyncio.sleep(HEALTH_POLL_S)
            yield Server(launch.name, process.pid, started_at, client, await client.choose_model())


@contextmanager
def spawned(launch: Launch, log: IO[bytes], *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    prctl = ctypes.CDLL(None).prctl
    try:
        process = subprocess.Popen(
            [*launch.command, *flags],
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
            # If we are killed outright, the kernel ends the server for us.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        raise HostlessError(
            f"cannot run {launch.command[0]!r}: {error.strerror}; check the program's path"
        ) from None
    try:
        yield process
    finally:
        _end(process)


async def engine_ready(launch: Launch, log: IO[bytes], process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while b"Engine ready" not in os.pread(log.fileno(), 1 << 16, 0):
        if (status := process.poll()) is not None:
            raise start_failure(launch, f"exited with status {status}", log)
        if time.monotonic() > deadline:
            raise start_failure(launch, f"was not ready in {START_TIMEOUT_S:g} s", log)
        await asyncio.sleep(HEALTH_POLL_S)


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait(STOP_TIMEOUT_S)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


async def _is_healthy(client: Client) -> bool:
    try:
        status, _ = await client.get("/health")
    except HostlessError:
        return False
    return status == 200


def start_failure(launch: Launch, what: str, log: IO[bytes]) -> HostlessError:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
    last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return HostlessError(
        f"{launch.name} {what} (its last line: {one_line(last_line)!r}); "
        f"for more, run {shlex.join(launch.command)}"
    )
