"""Turns a cluster file into the processes of each machine."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...nic.address import LOOPBACK
from .hosts import Wanted, hosts_of_groups, machines_wanted
from .names import is_loopback
from .problems import Problems
from .processes import Process, list_processes
from .roles import Role, dialled, role_of
from .rules import slots_wanted
from .spec import ClusterSpec, Kind, MachineSettings

__all__ = ["Machine", "Placement", "Role", "Wanted", "machines_wanted", "place", "place_locally"]

LOCAL = "localhost"


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str  # as ssh or Slurm knows it
    address: str
    hostless: str | None  # None: the launcher chooses
    folder: str  # where its roles run, if the machine has it; otherwise the home folder
    env: Mapping[str, str] = field(repr=False)  # may hold secrets
    roles: tuple[Role, ...]  # in the order to start them


@dataclass(frozen=True, kw_only=True)
class Placement:
    etcd: str
    machines: tuple[Machine, ...]

    def of_kind(self, kind: Kind) -> list[Role]:
        return [role for machine in self.machines for role in machine.roles if role.kind == kind]


def place(
    spec: ClusterSpec, hosts: Sequence[str] = (), addresses: Mapping[str, str] | None = None
) -> Placement:
    """`hosts` are for the groups that go by count, in the order of `machines_wanted().more`, and
    may include named ones. `addresses` are for the machines to which the file gives none."""
    problems = Problems(spec.path)
    processes = _spread(spec, hosts, addresses or {}, problems)
    _check_reach(processes, problems)
    problems.raise_any()
    return _placed(spec, processes, {p.machine: spec.machine(p.machine) for p in processes})


def place_locally(spec: ClusterSpec) -> Placement:
    """On one machine, LOCAL, where a count is of processes."""
    problems, own_name = Problems(spec.path), socket.gethostname()
    for group in spec.groups:
        for host in group.hosts:
            if not is_loopback(host) and host not in (own_name, own_name.partition(".")[0]):
                problems.add(
                    group.line_of("host" if "host" in group.key_lines else "hosts"),
                    f"{host} is not this machine; use --via ssh or --via slurm, or name no host.",
                )
                break
    problems.raise_any()
    settings = spec.machine(next(iter(machines_wanted(spec).named), LOCAL))
    groups = [(group, [LOCAL] * group.count) for group in spec.groups]
    processes = list_processes(groups, {LOCAL: _numeric(settings.address or LOCAL)}, problems)
    problems.raise_any()
    return _placed(spec, processes, {LOCAL: settings})


def check_claims(spec: ClusterSpec, problems: Problems) -> None:
    """Finds what would be used twice on any machines, before some are asked for."""
    unnamed = [f"machine {n + 1}" for n in range(len(machines_wanted(spec).more))]
    _spread(spec, unnamed, {}, problems)


def _spread(
    spec: ClusterSpec, hosts: Sequence[str], addresses: Mapping[str, str], problems: Problems
) -> list[Process]:
    groups = list(zip(spec.groups, hosts_of_groups(spec, hosts), strict=True))
    address_of = {
        host: _numeric(spec.machine(host).address or addresses.get(host, host))
        for _, machines in groups
        for host in machines
    }
    return list_processes(groups, address_of, problems)


def _numeric(address: str) -> str:
    return LOOPBACK if address == LOCAL else address


def _check_reach(processes: Sequence[Process], problems: Problems) -> None:
    remote = [process for process in processes if not is_loopback(process.address)]
    frontends = {p.address for p in processes if p.group.kind == "frontend"}
    nodes = {p.address for p in processes if p.group.kind in ("engine", "pool")}
    apart = remote and len(frontends | nodes) > 1
    for process in processes:
        group = process.group
        if remote and is_loopback(process.address) and group.kind != "frontend":
            problems.add(
                group.line,
                f"{remote[0].machine} cannot reach this {group.kind} at {process.address}; give "
                f"`address` under [machine.{process.machine}].",
            )
        if apart and group.settings.get("fabric") == "shm":
            problems.add(
                group.line_of("fabric"),
                'The fabric "shm" reaches no other machine; use "auto", "verbs" or "tcp".',
            )


def _placed(
    spec: ClusterSpec, processes: Sequence[Process], settings: Mapping[str, MachineSettings]
) -> Placement:
    etcd = spec.etcd or next(f"http://{dialled(p)}" for p in processes if p.group.kind == "etcd")
    slots = slots_wanted(spec)
    machines = []
    for name, own in settings.items():
        here = [process for process in processes if process.machine == name]
        machines.append(
            Machine(
                name=name,
                address=here[0].address,
                hostless=own.hostless,
                folder=str(spec.folder),
                env=own.env,
                roles=tuple(role_of(process, etcd, slots) for process in here),
            )
        )
    return Placement(etcd=etcd, machines=tuple(machines))
