"""A benchmark's engine processes, which it may kill and start again."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ..servers import Launch, engine_ready, spawned


class Engines(ExitStack):
    def __init__(self, commands: Mapping[Address, Sequence[str]]) -> None:
        super().__init__()
        self.key = ClusterKey.random()
        self.environment = {**os.environ, **self.key.environment()}
        self.commands = commands
        self._hosts: dict[Address, subprocess.Popen[bytes]] = {}

    async def start(self, *addresses: Address) -> None:
        starting = []
        for address in addresses:
            launch = Launch("an engine", self.commands[address], self.environment)
            log = self.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
            process = self.enter_context(spawned(launch, log, "--listen", str(address)))
            self._hosts[address] = process
            starting.append((launch, log, process))
        for launch, log, process in starting:
            await engine_ready(launch, log, process)

    def signal(self, address: Address, number: signal.Signals) -> None:
        """To its host, which takes its device along when it dies."""
        self._hosts[address].send_signal(number)

    async def restart(self, address: Address) -> None:
        self._hosts[address].kill()
        self._hosts[address].wait()
        await self.start(address)
