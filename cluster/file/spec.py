"""What a cluster file says, once it has been checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

FORMAT = 1

Kind = Literal["etcd", "pool", "engine", "frontend"]


@dataclass(frozen=True, kw_only=True)
class Group:
    """One [[frontend]], [[engine]] or [[pool]], or the etcd that the launcher starts."""

    kind: Kind
    hosts: tuple[str, ...] = ()
    count: int = 1  # of machines, so len(hosts) if it names any
    port: int | None = None  # of its first process on a machine; the others follow
    bind: str | None = None  # a frontend's --host
    gpus: tuple[int, ...] = ()  # on each of its machines
    model: str | None = None  # an engine's
    # The words for each flag that the file gives: {"max-model-len": ("--max-model-len=8192",)}.
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What the role's own parser makes of them, defaults included: {"max_model_len": 8192, ...}.
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # secrets
    line: int = 1
    key_lines: Mapping[str, int] = field(default_factory=dict, repr=False)

    @property
    def processes(self) -> int:
        return self.count * max(1, len(self.gpus))

    def line_of(self, key: str) -> int:
        return self.key_lines.get(key, self.line)


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    address: str | None = None  # that peers dial
    hostless: str | None = None  # a name on PATH, an absolute path, or one that starts with ~/
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # may hold secrets


@dataclass(frozen=True, kw_only=True)
class SshSettings:
    user: str | None = None
    port: int | None = None
    config: Path | None = None
    identity_file: Path | None = None
    hosts: tuple[str, ...] = ()  # for the groups that go by count


@dataclass(frozen=True, kw_only=True)
class ClusterSpec:
    name: str  # safe as a file name, a job name and a word of a command
    path: Path  # as the user typed it
    etcd: str | None  # the URL of one that runs already; without it, `groups` has an etcd
    groups: tuple[Group, ...]
    ssh: SshSettings = SshSettings()
    # sbatch's long options, with no dashes in front. An empty value is a bare switch.
    slurm: Mapping[str, str] = field(default_factory=dict)
    every_machine: MachineSettings = MachineSettings()
    machines: Mapping[str, MachineSettings] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self.path.absolute().parent

    @property
    def joins(self) -> bool:
        """Whether it only adds nodes to a cluster whose frontends run already."""
        return not self.of_kind("frontend")

    def of_kind(self, kind: Kind) -> list[Group]:
        return [group for group in self.groups if group.kind == kind]

    def machine(self, host: str) -> MachineSettings:
        own = self.machines.get(host, MachineSettings())
        return MachineSettings(
            address=own.address,
            hostless=own.hostless or self.every_machine.hostless,
            env={**self.every_machine.env, **own.env},
        )
