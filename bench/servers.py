"""Starts the servers under test, and ends them whatever happens."""

import asyncio
import os
import shlex
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from ..errors import HostlessError
from ..nic.address import LOOPBACK, Address
from ..nic.cluster_key import ClusterKey
from .children import Process, end, last_line, spawn
from .client import COMPLETIONS, Client, request_body, split_url
from .reply import Reply, one_line

HOSTLESS_COMMAND = (sys.executable, "-P", "-m", "hostless.cli")
START_TIMEOUT_S = 120.0
REQUEST_TIMEOUT_S = 600.0
HEALTH_POLL_S = 0.02


@dataclass(frozen=True)
class Launch:
    """How to start a server, all but its port."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class AnyServer:
    """One that we may know only by its URL."""

    name: str
    client: Client
    model: str

    async def stream_word(
        self, word_id: int, prompt: list[int], tokens: int, reply: Reply | None = None
    ) -> Reply:
        """A special token or part of a character has no text and may get no chunk, which would
        look like a stall. So every token is made the same word; it costs the model as much.
        """
        body = request_body(COMPLETIONS, self.model, prompt, tokens, ignore_eos=True)
        body["logit_bias"] = {str(word_id): 100}
        return await self.client.stream(COMPLETIONS, body, reply)


@dataclass(frozen=True)
class Server(AnyServer):
    """One that we started."""

    pid: int
    started_at: float

    async def figures(self, name: str, **labels: str) -> list[int]:
        """Of a Hostless server: each sample of that metric that has these labels."""
        _, page = await self.client.get("/metrics")
        return [
            int(sample.value)
            for family in text_string_to_metric_families(page.decode())
            for sample in family.samples
            if sample.name == f"hostless:{name}" and labels.items() <= sample.labels.items()
        ]


class Served(NamedTuple):
    frontend: Server
    host: Process
    address: Address  # the engine's
    key: ClusterKey


def engine_command(subcommand: str, model: str, *flags: str) -> list[str]:
    """Of `serve` or `engine`. Speculation would flatter a benchmark's repetitive text, so it is off
    unless `flags` turn it on.
    """
    return [*HOSTLESS_COMMAND, subcommand, model, "--speculate", "off", *flags]


def serve_launch(model: str, *flags: str, name: str = "Hostless") -> Launch:
    return Launch(name, engine_command("serve", model, *flags), os.environ)


@asynccontextmanager
async def attached(url: str) -> AsyncIterator[AnyServer]:
    """A server that someone else started. It gets OPENAI_API_KEY, if that is set."""
    root, key = split_url(url)[0], os.environ.get("OPENAI_API_KEY", "").strip()
    if not key.isprintable():
        raise HostlessError("OPENAI_API_KEY holds a control character; set it to the key alone")
    async with Client(root, REQUEST_TIMEOUT_S, key) as client:
        yield AnyServer(root.partition("://")[2], client, await client.choose_model())


@asynccontextmanager
async def running(launch: Launch) -> AsyncIterator[Server]:
    """An HTTP server, on a free port of loopback."""
    port = free_port()
    async with Client(f"http://{LOOPBACK}:{port}", REQUEST_TIMEOUT_S) as client:
        started_at = time.perf_counter()
        with _spawned(launch, "--port", str(port)) as (process, log):
            await _await_ready(launch, process, log, lambda: _is_healthy(client))
            yield Server(launch.name, client, await client.choose_model(), process.pid, started_at)


@asynccontextmanager
async def running_engine(launch: Launch) -> AsyncIterator[Process]:
    """`hostless engine`. The process is its host."""
    with _spawned(launch) as (process, log):

        async def has_said_so() -> bool:
            return b"Engine ready" in os.pread(log.fileno(), 1 << 16, 0)

        await _await_ready(launch, process, log, has_said_so)
        yield process


@asynccontextmanager
async def engine_and_frontend(model: str, *flags: str) -> AsyncIterator[Served]:
    """As `hostless serve` with those flags, but the engine's host is a child of ours."""
    key, address = ClusterKey.random(), Address(LOOPBACK, free_port())
    environment = {**os.environ, **key.environment()}
    engine = engine_command("engine", model, f"--listen={address}", "--fabric=shm", *flags)
    frontend = [*HOSTLESS_COMMAND, "frontend", f"--engine={address}"]
    async with (
        running_engine(Launch("the engine", engine, environment)) as host,
        running(Launch("the frontend", frontend, environment)) as server,
    ):
        yield Served(server, host, address, key)


def start_failure(launch: Launch, what: str, log: IO[bytes]) -> HostlessError:
    return HostlessError(
        f"{launch.name} {what} (its last line: {one_line(last_line(log))!r}); "
        f"for more, run {shlex.join(launch.command)}"
    )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def _spawned(launch: Launch, *flags: str) -> Iterator[tuple[Process, IO[bytes]]]:
    with tempfile.TemporaryFile("a+b") as log:
        process = spawn([*launch.command, *flags], log, launch.environment)
        try:
            yield process, log
        finally:
            end(process)


async def _await_ready(
    launch: Launch, process: Process, log: IO[bytes], is_ready: Callable[[], Awaitable[bool]]
) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not await is_ready():
        if (status := process.poll()) is not None:
            raise start_failure(launch, f"exited with status {status}", log)
        if time.monotonic() > deadline:
            raise start_failure(launch, f"was not ready in {START_TIMEOUT_S:g} s", log)
        await asyncio.sleep(HEALTH_POLL_S)


async def _is_healthy(client: Client) -> bool:
    try:
        status, _ = await client.get("/health")
    except HostlessError:
        return False
    return status == 200
