"""Tries a cluster that has started: first its engines and pools, and then its frontends."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import aclosing
from itertools import cycle

from ...errors import HostlessError
from ...nic.fingerprint import Fingerprint
from ..node.caller import Node
from ..node.messages import Probe, Probed
from .cluster import Cluster, RoleError, listed, raise_first
from .progress import Progress
from .record import RecordedMachine, RecordedRole

PROBE_SECONDS = 600.0


class FirstRequests:
    def __init__(self, cluster: Cluster, progress: Progress) -> None:
        self._cluster, self._progress = cluster, progress
        self._machines = cluster.record.machines
        self._first_of_model: dict[str, tuple[str, Fingerprint]] = {}

    async def send(self) -> None:
        self._progress.waiting("a request through each engine and frontend")
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await self._try_nodes()
                await self._try_frontends()
        except TimeoutError as error:
            raise HostlessError(
                f"The first requests took over {PROBE_SECONDS:g} s; `hostless logs` may say why."
            ) from error

    async def _try_nodes(self) -> None:
        """They are dialled from the frontends' machines, to try the path that requests take."""
        diallers = cycle([machine for machine in self._machines if machine.named("frontend")])
        targets: dict[str, dict[str, RecordedRole]] = defaultdict(dict)
        for machine, role in self._cluster.record.roles().values():
            if role.kind in ("engine", "pool"):
                targets[next(diallers, machine).name][role.address] = role
        await self._try(targets)

    async def _try_frontends(self) -> None:
        await self._try(
            {
                machine.name: {role.name: role for role in machine.roles if role.kind == "frontend"}
                for machine in self._machines
            }
        )

    async def _try(self, targets: Mapping[str, Mapping[str, RecordedRole]]) -> None:
        """By the machine that asks, and then by what a `Probe` calls each role."""

        async def try_from(node: Node, machine: RecordedMachine) -> None:
            untried = dict(targets[machine.name])
            engines, frontends, pools = (
                tuple(target for target, role in untried.items() if role.kind == kind)
                for kind in ("engine", "frontend", "pool")
            )
            request = Probe(engines, frontends, pools, tuple(self._first_of_model))
            async with aclosing(node.ask(request, None)) as replies:
                async for reply in replies:
                    if isinstance(reply, Probed):
                        self._judge(untried.pop(reply.target), machine.name, reply)
            if untried:
                left_out = listed(role.name for role in untried.values())
                raise HostlessError(f"{machine.name} left out {left_out}.")

        used = [machine for machine in self._machines if targets.get(machine.name)]
        raise_first(await self._cluster.each(used, try_from))

    def _judge(self, role: RecordedRole, dialler: str, probed: Probed) -> None:
        if probed.error is not None:
            trial = "a check" if role.kind == "pool" or probed.tokens else "a request"
            raise RoleError(f"{role.name} failed {trial} from {dialler}: {probed.error}", role.name)
        if probed.fingerprint:
            self._compare(role.name, probed.model, probed.fingerprint)
        if probed.tokens:
            over = f" over {probed.fabric}" if probed.fabric else ""
            self._progress.say(f"{role.name} answered a request{over}")
        elif role.kind == "frontend":
            why = "it wants a client's certificate"
            self._progress.say(f"{role.name} was sent no request, since {why}")

    def _compare(self, engine: str, model: str, own: Fingerprint) -> None:
        """Machines may hold different revisions of a model, and frontends would use only one."""
        first, theirs = self._first_of_model.setdefault(model, (engine, own))
        if differences := own.differences(theirs):
            raise HostlessError(
                f"{engine} and {first} both serve {model!r}, and differ in "
                f"{', '.join(differences)}; give them the same files and settings, or each its "
                "own `served-model-name`."
            )
