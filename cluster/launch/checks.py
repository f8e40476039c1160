"""Checks every machine before any role starts, so that one round can mend all faults."""

from collections import defaultdict
from collections.abc import Mapping

from ...errors import HostlessError
from ..doctor.findings import Finding, Verdict
from ..node.caller import Node
from ..node.messages import Assignment, Check, Checked
from .cluster import Cluster, listed
from .progress import Progress
from .record import RecordedMachine

CHECK_SECONDS = 360.0


async def check_machines(
    cluster: Cluster, assignments: Mapping[str, Assignment], progress: Progress
) -> None:
    unchecked = list(assignments)

    def show_wait() -> None:
        progress.waiting(f"the checks of {listed(unchecked)}" if unchecked else "")

    async def check(node: Node, machine: RecordedMachine) -> Checked:
        try:
            return await node.answer(Check(assignments[machine.name]), Checked, CHECK_SECONDS)
        finally:
            unchecked.remove(machine.name)
            show_wait()

    progress.say(f"Checking {listed(unchecked)}")
    show_wait()
    _judge(await cluster.each(cluster.record.machines, check), progress)


def _judge(results: Mapping[str, Checked | HostlessError], progress: Progress) -> None:
    """What many machines have in common takes one line."""
    faults: list[str] = []
    found_on: dict[Finding, list[str]] = defaultdict(list)
    for name, result in results.items():
        if isinstance(result, HostlessError):
            faults.append(str(result))
        else:
            for finding in result.findings:
                found_on[finding].append(name)
    for finding, names in found_on.items():
        line = f"{listed(names)}: {finding.detail}; {finding.remedy}."
        if finding.status is Verdict.FAILURE:
            faults.append(line)
        elif finding.status is Verdict.WARNING and _matters(finding, len(results)):
            progress.say(f"Warning on {line}")
    if len(faults) == 1:
        raise HostlessError(faults[0])
    for line in faults:
        progress.say(line)
    if faults:
        raise HostlessError(f"{len(faults)} checks failed; mend them, and launch again.")


def _matters(warning: Finding, machines: int) -> bool:
    """A lone machine needs no RDMA port."""
    return machines > 1 or warning.check != "port"
