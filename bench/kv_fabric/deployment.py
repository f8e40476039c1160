"""Engines and their frontend as real processes, and the requests and counters of a benchmark."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ...nic.address import LOOPBACK, Address
from ..checkpoint import read_checkpoint
from ..command import invalid
from ..prompts import PromptMaker
from ..reply import Reply
from ..servers import (
    HOSTLESS_COMMAND,
    START_TIMEOUT_S,
    Launch,
    Server,
    engine_command,
    free_port,
    running,
)
from .engines import Engines

POLL_S = 0.1


@dataclass(frozen=True)
class EnginePlan:
    role: str
    core: int | None = None  # that it has to itself, with one thread

    def command(self, model: str, fabric: str) -> list[str]:
        flags = ["--device", "cpu", "--role", self.role, "--fabric", fabric]
        command = engine_command("engine", model, *flags)
        if self.core is None:
            return command
        return ["taskset", "--cpu-list", str(self.core), *command, "--threads", "1"]


class Deployment:
    def __init__(
        self, server: Server, engines: Engines, word_ids: Sequence[int], seed: int
    ) -> None:
        self.engines = engines
        self.prompts = PromptMaker(word_ids, random.Random(f"prompts {seed}"))
        self.server = server
        self._word_id = word_ids[0]

    async def stream(self, prompt: list[int], output_tokens: int, reply: Reply) -> Reply:
        await self.server.stream_word(self._word_id, prompt, output_tokens, reply)
        if reply.failure:
            raise invalid(f"a request failed ({reply.failure})")
        return reply

    async def work(self) -> tuple[int, int]:
        """The tokens computed and the blocks pulled, by all engines so far."""
        computed = await self.server.figures("node_computed_tokens_total")
        return sum(computed), sum(await self.server.figures("kv_pulled_blocks_total"))

    async def busy_engine(self) -> Address | None:
        for address in self.engines.commands:
            free = await self.server.figures("node_free_blocks", node=str(address))
            if free != await self.server.figures("node_total_blocks", node=str(address)):
                return address
        return None

    async def restart(self, address: Address) -> None:
        await self.engines.restart(address)
        await self.connected()

    async def connected(self) -> None:
        """Returns once each engine serves, and can pull from each other."""
        count = len(self.engines.commands)
        for _ in range(round(START_TIMEOUT_S / POLL_S)):
            sources = await self.server.figures("kv_sources")
            if sources == [count - 1] * count and all(await self.server.figures("node_up")):
                return
            await asyncio.sleep(POLL_S)
        raise invalid(f"the engines did not connect to each other in {START_TIMEOUT_S:g} s")


@asynccontextmanager
async def deployed(
    model: str, plans: Sequence[EnginePlan], routing: str, seed: int, fabric: str = "shm"
) -> AsyncIterator[Deployment]:
    """Ready once each engine can pull from each other."""
    word_ids = list(read_checkpoint(model).word_ids.values())
    commands = {Address(LOOPBACK, free_port()): plan.command(model, fabric) for plan in plans}
    frontend = [*HOSTLESS_COMMAND, "frontend", "--routing", routing, "--fabric", fabric]
    frontend += ["--engine", ",".join(map(str, commands))]
    async with Engines(commands) as engines:
        for address in commands:
            await engines.start(address)
        async with running(Launch("the frontend", frontend, engines.environment)) as server:
            deployment = Deployment(server, engines, word_ids, seed)
            await deployment.connected()
            yield deployment
