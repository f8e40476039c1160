"""Reads the logs of some roles from their machines."""

from collections.abc import Callable, Sequence
from contextlib import aclosing

from ...errors import HostlessError
from ..node.caller import Node
from ..node.messages import KEEPER, LogLines, Logs
from . import interrupts
from .cluster import MOST_AT_ONCE, Cluster
from .record import RecordedMachine

READ_SECONDS = 300.0


def read_logs(
    cluster: Cluster,
    names: Sequence[str],
    lines: int,
    on_lines: Callable[[str, LogLines], None],
    on_error: Callable[[HostlessError], None],
    seconds: float | None = READ_SECONDS,
) -> None:
    """`names` are of roles or kinds, and none means all. With no `seconds` it follows the logs.
    `on_lines` is also given the machine's name.
    """
    record = cluster.record
    kinds = [role.kind for _, role in record.roles().values()]
    for name in names:
        record.check_name(name, [*record.roles(), *kinds, KEEPER])

    def wanted(machine: RecordedMachine) -> tuple[str, ...]:
        roles = [r.name for r in machine.roles if not names or {r.name, r.kind} & {*names}]
        return (*roles, KEEPER) if not names or KEEPER in names else tuple(roles)

    async def read(node: Node, machine: RecordedMachine) -> None:
        request = Logs(wanted(machine), lines, follow=seconds is None)
        try:
            async with aclosing(node.ask(request, seconds)) as replies:
                async for reply in replies:
                    if isinstance(reply, LogLines):
                        on_lines(machine.name, reply)
        except HostlessError as error:
            on_error(error)  # at once, since the others may be followed for ever

    machines = [machine for machine in record.machines if wanted(machine)]
    at_once = len(machines) if seconds is None else MOST_AT_ONCE
    cluster.via.ended()  # which decides how the machines' logs are reached
    for error in filter(None, interrupts.run(cluster.each(machines, read, at_once)).values()):
        on_error(error)
