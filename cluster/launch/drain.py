"""Drains an engine that is named by its cluster's file and its role."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from ...errors import HostlessError
from ..node.caller import HELLO_SECONDS
from ..node.messages import Drain, Draining
from . import interrupts
from .cluster import Cluster, listed
from .record import RecordFile


def drain_role(
    file: Path, name: str, timeout: float, on_report: Callable[[int, int], None]
) -> None:
    """`on_report` is told how many requests still run and wait there.

    Its own machine asks it, since this one may have no route to the engines.
    """
    record = RecordFile(file).require()
    roles, cluster = record.roles(), Cluster(record)
    if record.down or cluster.via.ended():
        raise HostlessError(f"The cluster of {file} is down; there is nothing to drain.")
    record.check_name(name, list(roles))
    machine, role = roles[name]
    if role.kind != "engine":
        engines = listed(each.name for _, each in roles.values() if each.kind == "engine")
        raise HostlessError(f"Only an engine can be drained; name one of {engines}.")

    async def follow() -> None:
        replies = cluster.node(machine).ask(Drain(name, timeout), timeout + HELLO_SECONDS)
        async with aclosing(replies):
            async for reply in replies:
                if isinstance(reply, Draining):
                    on_report(reply.running, reply.waiting)

    interrupts.run(follow())
