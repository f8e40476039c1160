"""A check, probe or drain runs in a process of its own, in the environment that the roles get."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Iterable, Iterator

import msgspec

from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from .caller import Node
from .dialogue import converse
from .messages import Assignment, Check, Checked, Drain, Draining, Probe, Reply, Request
from .recipes import machine_env, working_folder


def send(
    request: Check | Probe | Drain, assignment: Assignment, key: str = ""
) -> AsyncGenerator[Reply, None]:
    """Each of its steps has a time limit, so the whole needs none."""
    env = machine_env(assignment) | ClusterKey(key).environment()
    command = [sys.executable, "-P", "-m", __name__]
    name = f"the {type(request).__name__.lower()}"
    return Node(name, command, env, msgspec.json.encode(assignment) + b"\n").ask(request, None)


def _run(request: Request, assignment: Assignment) -> Iterable[Reply]:
    os.chdir(working_folder(assignment))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(request, Probe):
        from .probe import probe

        return probe(request, assignment.duties, ClusterKey.load())
    if isinstance(request, Drain):
        (engine,) = (duty for duty in assignment.duties if duty.name == request.role)
        return _drain(Address.parse(engine.address), request.timeout)
    from .check import check

    return [Checked(tuple(check(assignment.duties)))]


def _drain(engine: Address, timeout: float) -> Iterator[Draining]:
    from ...nic.draining import drain

    reports = drain(engine, ClusterKey.load(), timeout)

    async def next_report() -> Draining | None:
        report = await anext(reports, None)
        return Draining(report.running, report.waiting) if report else None

    with asyncio.Runner() as runner:
        while report := runner.run(next_report()):
            yield report


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    converse(lambda request: _run(request, given))
