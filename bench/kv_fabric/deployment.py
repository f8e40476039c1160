"""Engines and their frontend as real processes, and the requests and counters of a benchmark."""

import asyncio
import os
import random
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from ...errors import HostlessError
from ...nic.address import LOOPBACK
from ...nic.cluster_key import ClusterKey
from ..checkpoint import read_checkpoint
from ..client import COMPLETIONS, request_body
from ..prompts import PromptMaker
from ..reply import Reply
from ..servers import (
    HOSTLESS_COMMAND,
    START_TIMEOUT_S,
    Launch,
    Server,
    engine_ready,
    free_port,
    running,
    spawned,
)

POLL_S = 0.1


@dataclass(frozen=True)
class EnginePlan:
    role: str
    core: int | None = None  # that it has to itself, with one thread

    def command(self, model: str) -> list[str]:
        command = [*HOSTLESS_COMMAND, "engine", model, "--device", "cpu", "--role", self.role]
        if self.core is None:
            return command
        return ["taskset", "--cpu-list", str(self.core), *command, "--threads", "1"]


class Deployment:
    def __init__(self, server: Server, word_ids: Sequence[int], seed: int) -> None:
        self.prompts = PromptMaker(word_ids, random.Random(f"prompts {seed}"))
        self._server = server
        self._word_id = word_ids[0]

    async def stream(self, prompt: list[int], output_tokens: int, reply: Reply) -> Reply:
        body = request_body(COMPLETIONS, self._server.model, prompt, output_tokens, ignore_eos=True)
        # A token with no text gets no chunk, which would look like a stall.
        body["logit_bias"] = {str(self._word_id): 100}
        await self._server.client.stream(COMPLETIONS, body, reply)
        if reply.failure:
            raise invalid(f"a request failed ({reply.failure})")
        return reply

    async def figures(self, name: str) -> list[int]:
        """A metric's value for each node that has it."""
        return await self._server.figures(name)

    async def work(self) -> tuple[int, int]:
        """The tokens computed and the blocks pulled, by all engines so far."""
        computed = await self.figures("node_computed_tokens_total")
        return sum(computed), sum(await self.figures("kv_pulled_blocks_total"))


@asynccontextmanager
async def deployed(
    model: str, plans: Sequence[EnginePlan], routing: str, seed: int
) -> AsyncIterator[Deployment]:
    """Ready once each engine can pull from each other."""
    word_ids = list(read_checkpoint(model).word_ids.values())
    environment = {**os.environ, **ClusterKey.random().environment()}
    with ExitStack() as stack:
        frontend = [*HOSTLESS_COMMAND, "frontend", "--routing", routing, "--fabric", "shm"]
        engines = []
        for plan in plans:
            launch = Launch("an engine", plan.command(model), environment)
            log = stack.enter_context(tempfile.TemporaryFile("a+b"))
            address = f"{LOOPBACK}:{free_port()}"
            process = stack.enter_context(spawned(launch, log, "--listen", address))
            engines.append((launch, log, process))
            frontend += ["--engine", address]
        for launch, log, process in engines:
            await engine_ready(launch, log, process)
        async with running(Launch("the frontend", frontend, environment)) as server:
            deployment = Deployment(server, word_ids, seed)
            await _await_connections(deployment, len(plans))
            yield deployment


async def _await_connections(deployment: Deployment, engines: int) -> None:
    for _ in range(round(START_TIMEOUT_S / POLL_S)):
        if await deployment.figures("kv_sources") == [engines - 1] * engines:
            return
        await asyncio.sleep(POLL_S)
    raise invalid(f"the engines did not connect to each other in {START_TIMEOUT_S:g} s")


def invalid(what: str) -> HostlessError:
    return HostlessError(f"{what}, so the figures would be wrong; run it again on idle cores")
