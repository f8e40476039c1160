"""Turns a cluster file into the processes of each machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...nic.address import Address
from .hosts import Wanted, machines_wanted
from .spec import ClusterSpec, Kind

__all__ = ["Machine", "Placement", "Role", "Wanted", "machines_wanted", "place", "place_locally"]

LOCAL = "localhost"


@dataclass(frozen=True, kw_only=True)
class Role:
    name: str  # such as engine-0
    kind: Kind
    arguments: tuple[str, ...]  # after `hostless`, or after `etcd`; they hold no secret
    address: Address  # that peers or clients dial
    listens: tuple[Address, ...] = ()  # every port that it binds
    gpu: int | None = None  # among those that the machine shows
    model: str | None = None  # an engine's name in the API
    url: str | None = None  # of a frontend or etcd
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # secrets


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
    raise NotImplementedError


def place_locally(spec: ClusterSpec) -> Placement:
    """On one machine, LOCAL, where a count is of processes."""
    raise NotImplementedError
