"""What `launch --dry-run` prints: lines of shell, with the rest as comments."""

import shlex

from ...errors import HostlessError
from ..file.placement import Machine, Placement
from .via import Via

PREFACE = (
    "# Each machine's command runs once for each step: check, start, probe and confirm. The\n"
    "# roles below it, their environment and the cluster key go to its standard input."
)


def describe_commands(placement: Placement, via: Via) -> str:
    parts = [PREFACE]
    for machine in placement.machines:
        command = shlex.join(via.node(machine.name, machine.hostless).command)
        parts.append(f"{command}\n{_describe_machine(machine)}")
    return "\n\n".join(parts)


def describe_roles(placement: Placement) -> str:
    """Nothing but comments."""
    return "\n".join(map(_describe_machine, placement.machines))


def _describe_machine(machine: Machine) -> str:
    lines = [f"{machine.name} runs:"]
    for role in machine.roles:
        command = shlex.join(["etcd" if role.kind == "etcd" else "hostless", *role.arguments])
        hidden = "".join(f"{name}=... " for name in {**machine.env, **role.env})
        gpu = "" if role.gpu is None else f", on GPU {role.gpu}"
        lines.append(f"  {role.name}{gpu}: {hidden}{command}")
    # A line break in a value would end the comment.
    return "\n".join(f"# {HostlessError(line).one_line()}" for line in lines)
