"""Asks each machine how its roles are."""

from dataclasses import dataclass, field

from ...errors import HostlessError
from ..node.caller import Node
from ..node.messages import Phase, Report, RoleReport, State, Status
from . import interrupts
from .cluster import Cluster
from .record import RecordedMachine, RecordedRole

STATUS_SECONDS = 60.0
UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class Standing:
    machine: str
    role: RecordedRole
    state: str  # a role's `State`, or else its keeper's `Phase`, or UNREACHABLE
    report: RoleReport | None = None


@dataclass
class Survey:
    roles: list[Standing] = field(default_factory=list)
    errors: list[HostlessError] = field(default_factory=list)
    running: bool = False  # some machine has a keeper
    confirmed: bool = True  # none is still in its launch, or stopping
    ended: str | None = None

    @property
    def healthy(self) -> bool:
        """An engine that was drained is no fault, unless it was the last that served."""
        engines = [each.state for each in self.roles if each.role.kind == "engine"]
        settled = all(each.state in (State.READY, State.DRAINED) for each in self.roles)
        served = State.READY in engines or not engines
        return self.running and self.confirmed and settled and served


def survey(cluster: Cluster) -> Survey:
    record = cluster.record
    if record.down or (ended := cluster.via.ended()):
        return Survey(ended=None if record.down else ended)

    async def ask(node: Node, _: RecordedMachine) -> Report:
        return await node.answer(Status(), Report, STATUS_SECONDS)

    answers = interrupts.run(cluster.each([m for m in record.machines if m.may_run], ask))
    found = Survey()
    for machine in record.machines:
        answer = answers.get(machine.name, Report(Phase.DOWN))
        reports: dict[str, RoleReport] = {}
        if isinstance(answer, HostlessError):
            found.errors.append(answer)
            otherwise = UNREACHABLE
        elif answer.phase is Phase.LOST:
            otherwise = Phase.LOST
        elif answer.phase is Phase.DOWN or answer.launch_id != record.launch_id:
            otherwise = Phase.DOWN
        else:
            found.running = True
            found.confirmed &= answer.phase is Phase.UP
            reports, otherwise = {role.name: role for role in answer.roles}, answer.phase
        for role in machine.roles:
            report = reports.get(role.name)
            state = report.state if report else otherwise
            found.roles.append(Standing(machine.name, role, state, report))
    return found
