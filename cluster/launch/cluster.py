"""A recorded cluster, and calls to many of its machines at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from ...errors import HostlessError
from ..node.caller import Node
from .local import LocalVia
from .record import Record, RecordedMachine
from .ssh import SshVia
from .via import Memo, Via

MOST_AT_ONCE = 32
MOST_NAMED = 8

Result = TypeVar("Result")


class RoleError(HostlessError):
    """That role's log may say more."""

    def __init__(self, text: str, role: str, log: tuple[str, ...] = ()) -> None:
        super().__init__(text)
        self.role, self.log = role, log


def make_via(name: str, cluster: str, memo: Memo) -> Via:
    if name == "slurm":
        from .slurm import SlurmVia

        return SlurmVia(cluster, memo)
    return SshVia(cluster, memo) if name == "ssh" else LocalVia(cluster, memo)


class Cluster:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.via = make_via(record.via, record.cluster, record.memo)
        record.memo = self.via.memo

    def node(self, machine: RecordedMachine) -> Node:
        return self.via.node(machine.name, machine.hostless)

    async def each(
        self,
        machines: Sequence[RecordedMachine],
        work: Callable[[Node, RecordedMachine], Awaitable[Result]],
        at_once: int = MOST_AT_ONCE,
    ) -> dict[str, Result | HostlessError]:
        """By machine, in their order. One's failure does not disturb the others."""
        turns = asyncio.Semaphore(at_once)

        async def attempt(machine: RecordedMachine) -> Result | HostlessError:
            async with turns:
                try:
                    return await work(self.node(machine), machine)
                except HostlessError as error:
                    return error

        results = await together(map(attempt, machines))
        return {machine.name: result for machine, result in zip(machines, results, strict=True)}


async def together(jobs: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first to raise ends the others, and they have hung up by the time that it is raised."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks if not task.cancelled()]


def raise_first(results: dict[str, HostlessError | None]) -> None:
    for error in filter(None, results.values()):
        raise error


def listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - MOST_NAMED} more" if len(every) > MOST_NAMED else ""
    return ", ".join(every[:MOST_NAMED]) + more
