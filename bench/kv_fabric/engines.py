"""A benchmark's engine processes, which it may kill and start again."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ..children import Process
from ..servers import Launch, running_engine


class Engines(AsyncExitStack):
    def __init__(self, commands: Mapping[Address, Sequence[str]]) -> None:
        super().__init__()
        self.key = ClusterKey.random()
        self.environment = {**os.environ, **self.key.environment()}
        self.commands = commands
        self.hosts: dict[Address, Process] = {}  # each takes its device along when it dies

    async def start(self, address: Address) -> None:
        command = [*self.commands[address], f"--listen={address}"]
        launch = Launch("an engine", command, self.environment)
        self.hosts[address] = await self.enter_async_context(running_engine(launch))

    async def restart(self, address: Address) -> None:
        self.hosts[address].kill()
        self.hosts[address].wait()
        await self.start(address)
