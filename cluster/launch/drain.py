"""Drains an engine that is named by its cluster's file and its role."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from ...nic.draining import drain
from .cluster import listed
from .record import RecordFile


def drain_role(
    file: Path, name: str, timeout: float, on_report: Callable[[int, int], None]
) -> None:
    """`on_report` is told how many requests still run and wait there."""
    record = RecordFile(file).require()
    roles = record.roles()
    record.check_name(name, list(roles))
    _, role = roles[name]
    if role.kind != "engine":
        engines = listed(each.name for _, each in roles.values() if each.kind == "engine")
        raise HostlessError(f"Only an engine can be drained; name one of {engines}.")
    if record.down:
        raise HostlessError(f"The cluster of {file} is down; there is nothing to drain.")

    async def follow() -> None:
        address = Address.parse(role.address)
        async with aclosing(drain(address, ClusterKey.load(), timeout)) as reports:
            async for report in reports:
                on_report(report.running, report.waiting)

    asyncio.run(follow())
