"""The steps from machines to a cluster that has answered: check, start, probe and confirm."""

import asyncio
from contextlib import aclosing

from ...errors import HostlessError
from ..file.placement import Machine, Placement
from ..node.caller import Node
from ..node.messages import Assignment, Confirm, Duty, Report, RoleReport, Start, State
from .checks import check_machines
from .cluster import MOST_AT_ONCE, Cluster, RoleError, listed, raise_first, together
from .first_requests import PROBE_SECONDS, FirstRequests
from .progress import Progress
from .record import RecordedMachine

CONFIRM_SECONDS = 120.0


class BringUp:
    def __init__(self, cluster: Cluster, placement: Placement, progress: Progress) -> None:
        self._cluster, self._progress = cluster, progress
        self._record, self._machines = cluster.record, cluster.record.machines
        self._assignments = {m.name: self._assignment(m) for m in placement.machines}
        self._states: dict[str, State] = {}

    def starting(self) -> list[str]:
        """The roles that run and are not ready. Frontends come last: they wait for engines."""
        roles = self._record.roles()
        names = [name for name, state in self._states.items() if state is State.STARTING]
        return sorted(names, key=lambda name: roles[name][1].kind == "frontend")

    async def check(self) -> None:
        await check_machines(self._cluster, self._assignments, self._progress)

    async def start(self, key: str, seconds: float) -> None:
        # Machines wait for each other's roles, so a turn lasts only until the first report.
        turns = asyncio.Semaphore(MOST_AT_ONCE)
        confirm_seconds = seconds + PROBE_SECONDS + CONFIRM_SECONDS

        async def start_one(machine: RecordedMachine) -> None:
            request = Start(self._assignments[machine.name], key, confirm_seconds)
            async with aclosing(self._cluster.node(machine).ask(request, None)) as reports:
                async with turns:
                    report = await anext(reports, None)
                last = None
                while isinstance(report, Report):
                    self._note(machine, last := report)
                    report = await anext(reports, None)
            if last is None or not last.ready:
                raise HostlessError(
                    f"{machine.name} was stopped while it started; `hostless logs` may say why."
                )

        self._progress.say(f"Starting {listed(self._record.roles())}")
        try:
            async with asyncio.timeout(seconds):
                await together(map(start_one, self._machines))
        except TimeoutError as error:
            late = [n for n in self._record.roles() if self._states.get(n) is not State.READY]
            raise HostlessError(
                f"Not ready after {seconds:g} s: {listed(late)}; see the log above, or raise "
                "--timeout."
            ) from error

    async def probe(self) -> None:
        await FirstRequests(self._cluster, self._progress).send()

    async def confirm(self) -> None:
        async def confirm_one(node: Node, _: RecordedMachine) -> None:
            await node.answer(Confirm(self._record.launch_id), Report, CONFIRM_SECONDS)

        raise_first(await self._cluster.each(self._machines, confirm_one))

    def _note(self, machine: RecordedMachine, report: Report) -> None:
        for role in report.roles:
            if role.state is State.READY and self._states.get(role.name) is not State.READY:
                self._progress.say(_ready_line(machine, role))
            self._states[role.name] = role.state
        for role in report.failed:
            raise RoleError(
                f"{role.name} failed on {machine.name} ({role.detail.rstrip('.')}); see its log "
                "above.",
                role.name,
                role.log_tail,
            )
        self._progress.waiting(listed(self.starting()))

    def _assignment(self, machine: Machine) -> Assignment:
        duties = tuple(
            Duty(
                name=role.name,
                kind=role.kind,
                arguments=role.arguments,
                address=str(role.address),
                gpu=role.gpu,
                model=role.model,
                listens=tuple(map(str, role.listens)),
                env=dict(role.env),
            )
            for role in machine.roles
        )
        return Assignment(
            launch_id=self._record.launch_id,
            duties=duties,
            env=dict(machine.env),
            in_job=self._cluster.via.in_job,
            folder=machine.folder,
        )


def _ready_line(machine: RecordedMachine, role: RoleReport) -> str:
    pairing = f" ({role.pairing})" if role.pairing else ""
    return f"{role.name} is ready on {machine.name}{pairing}"
