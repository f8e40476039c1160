"""Reads a cluster file, and refuses it with all that is wrong."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .document import read_document
from .etcd import read_etcd
from .flags import AddFlags, Parsers, RoleFlags
from .groups import homes_of, read_group
from .hosts import machines_wanted
from .names import NAME
from .placement import LOCAL, check_claims
from .problems import Problems, nearest
from .rules import check_groups, check_size
from .sbatch_options import read_sbatch_options
from .sections import read_machine_settings, read_machines, read_ssh
from .spec import FORMAT, ClusterSpec, Group, Kind
from .table import Table, shown

_KEYS = ("format", "name", "model", "fabric", "etcd", "hostless")
_TABLES = ("frontend", "engine", "pool", "machine", "env", "ssh", "slurm")
# With one of these unread, the checks between groups would report what is not so.
_DECISIVE = (
    *("engine", "frontend", "pool", "etcd", "ssh", "model", "served-model-name", "role"),
    *("host", "hosts", "count", "port", "gpus", "device", "fabric"),
)


def read_cluster_file(path: Path, flags: Mapping[Kind, AddFlags]) -> ClusterSpec:
    """`flags` has the function that declares the flags of each of the three commands."""
    path = Path(os.path.expanduser(path))
    problems, folder = Problems(path), path.absolute().parent
    top = read_document(path, problems)
    _check_format(top)
    parsers = {kind: RoleFlags(add_flags) for kind, add_flags in flags.items()}

    def advice(key: str) -> str | None:
        homes = homes_of(key, parsers)
        return f"move it under {homes}." if homes else None

    top.refuse_others([*_KEYS, *_TABLES], "A cluster file", advice)
    etcd = read_etcd(top, parsers["engine"])
    groups = _groups(top, parsers, may_join=isinstance(etcd, str))
    machines = top.table("machine", keys_are_names=True)
    spec = ClusterSpec(
        name=_name(top, path),
        path=path,
        etcd=etcd if isinstance(etcd, str) else None,
        groups=(*groups, *([] if isinstance(etcd, str) else [etcd])),
        ssh=read_ssh(top.table("ssh"), folder),
        slurm=read_sbatch_options(top.table("slurm")),
        every_machine=read_machine_settings(top, folder),
        machines=read_machines(machines, folder),
    )
    if not any(nearest(key, _DECISIVE) for key in problems.refused_keys):
        check_size(spec, problems)
        check_groups(spec, problems)
        check_claims(spec, problems)
        _check_machines_are_used(spec, machines)
    problems.raise_any()
    return spec


def _check_format(top: Table) -> None:
    number = top.number("format", 1, 10**6)
    if number is not None and number > FORMAT:
        top.refuse(
            "format",
            f"This file has format {number}, and this Hostless reads up to {FORMAT}; upgrade it.",
        )
        top.problems.raise_any()


def _name(top: Table, path: Path) -> str:
    name = top.text("name", "chat")
    if name is not None and not NAME.fullmatch(name):
        top.refuse(
            "name",
            f"{shown(name)!r} cannot name a cluster; use up to 64 letters, digits, dots and "
            "dashes, and start with a letter or digit.",
        )
    from_file = re.sub(r"[^\w.-]+", "-", path.stem, flags=re.ASCII).strip(".-")[:64]
    return name or from_file or "cluster"


def _groups(top: Table, parsers: Parsers, *, may_join: bool) -> list[Group]:
    model = top.text("model", "Qwen/Qwen3-8B")
    shared = parsers["engine"].read(top, {"fabric"} & top.values.keys())
    tables = {kind: top.tables(kind) for kind in parsers}
    if not tables["frontend"] and not may_join:
        tables["frontend"] = [top.empty()]
    groups = [
        read_group(kind, table, parsers, model, shared) for kind in tables for table in tables[kind]
    ]
    engines, modelless = tables["engine"], [t for t in tables["engine"] if "model" not in t]
    if not engines and not top.tries("engine"):
        top.refuse("engine", "The file has no engine; add a line that says [[engine]].")
    if modelless and not top.tries("model") and not modelless[0].tries("model"):
        remedy = 'add model = "ORG/NAME" here, or at the top of the file'
        modelless[0].refuse("model", f"This engine has no model; {remedy}.")
    return groups


def _check_machines_are_used(spec: ClusterSpec, tables: Table) -> None:
    wanted = machines_wanted(spec)
    if wanted.more and not spec.ssh.hosts:
        return  # Slurm may choose any
    hosts = [*wanted.named, *spec.ssh.hosts]
    for name in spec.machines.keys() - {*hosts, LOCAL}:
        near = nearest(name, set(hosts) - spec.machines.keys())
        remedy = f"did you mean {near}?" if near else "name it in a group, or remove this table."
        tables.refuse(name, f"Nothing runs on {name}; {remedy}")
