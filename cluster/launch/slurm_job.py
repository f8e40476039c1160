"""What to ask of Slurm for a cluster: sbatch's options, and the script that runs the keepers."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from ..file.placement import Wanted
from ..file.spec import ClusterSpec
from ..node.caller import keeper_words
from .local import own_command

# The job outlives its keepers by this long, so that the launcher can still ask what happened.
LINGER_SECONDS = 30
CPU_OPTIONS = {"exclusive", "oversubscribe", "cpus-per-task", "cpus-per-gpu", "mincpus"}
MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}
GPU_COUNTS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}
# They undo what a site may have made the default.
STEP_OPTIONS = ("--overlap", "--mpi=none", "--chdir=/", "--export=ALL")


@dataclass(frozen=True)
class Component:
    """Machines that need the same number of GPUs. A job with several is heterogeneous."""

    gpus: int
    named: tuple[str, ...]
    nodes: int


def components(wanted: Wanted) -> list[Component]:
    found = []
    for gpus in sorted({*wanted.named.values(), *wanted.more}, reverse=True):
        named = tuple(host for host, count in wanted.named.items() if count == gpus)
        found.append(Component(gpus, named, len(named) + wanted.more.count(gpus)))
    return found


def in_wanted_order(wanted: Wanted, hosts: list[str]) -> list[str]:
    """The host for each of `wanted.more`, from `hosts` in the order of their components."""
    most_gpus_first = sorted(range(len(wanted.more)), key=lambda index: -wanted.more[index])
    unnamed = [host for host in hosts if host not in wanted.named]
    return [host for _, host in sorted(zip(most_gpus_first, unnamed, strict=False))]


def sbatch_words(spec: ClusterSpec, parts: list[Component], name: str) -> list[str]:
    """Options are words, not #SBATCH lines: those would need quoting, and lose to SBATCH_*."""
    words = ["sbatch", "--parsable", "--export=ALL", "--chdir=/", "--output=/dev/null"]
    for part in parts:
        if part is not parts[0]:
            words.append(":")
        # A requeued job's keepers would have nobody to start their roles.
        words += [f"--job-name={name}", "--no-requeue", "--no-kill"]
        words += [f"--nodes={part.nodes}", "--ntasks-per-node=1"]
        for option, value in _options(spec, part, parts).items():
            words.append(f"--{option}={value}" if value else f"--{option}")
    return words


def script(keeper: list[str], parts: list[Component], name: str, log: Path) -> str:
    """It opens its own log, since Slurm drops a job whose output's folder is not on the node."""
    steps = [
        shlex.join(keeper_step(keeper, name, *het_group(index, len(parts)))) + " &\n"
        for index in range(len(parts))
    ]
    return (
        "#!/bin/sh\n"
        f"(umask 077; mkdir -p {shlex.quote(str(log.parent))})\n"
        f"exec >{shlex.quote(str(log))} 2>&1\n"
        "unset CUDA_VISIBLE_DEVICES  # Slurm sets it for each node\n"
        f"{''.join(steps)}"
        "wait\n"
        f"sleep {LINGER_SECONDS}\n"
    )


def keeper_step(keeper: list[str], name: str, *where: str) -> list[str]:
    """One keeper on each node. Each outlives the others, and their nodes."""
    lasting = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    tasks = ["--ntasks-per-node=1", "--cpu-bind=none"]
    return ["srun", f"--job-name={name}", *where, *tasks, *STEP_OPTIONS, *lasting, *keeper]


def het_group(index: int, parts: int) -> list[str]:
    return [f"--het-group={index}"] if parts > 1 else []


def hostless_words(hostless: str | None) -> list[str]:
    """Unless the file says otherwise, the nodes share this machine's installation."""
    return [os.path.expanduser(hostless)] if hostless else own_command()


def keeper_command(spec: ClusterSpec, cluster: str) -> list[str]:
    """The same words for every node."""

    def command(hostless: str | None) -> list[str]:
        return [*hostless_words(hostless), *keeper_words(cluster)]

    usual = command(spec.every_machine.hostless)
    cases = [
        f"{shlex.quote(host)}) exec {shlex.join(command(machine.hostless))};;"
        for host, machine in spec.machines.items()
        if machine.hostless
    ]
    if not cases:
        return usual
    cases.append(f"*) exec {shlex.join(usual)};;")
    return ["/bin/sh", "-c", f"case $SLURMD_NODENAME in {' '.join(cases)} esac"]


def _options(spec: ClusterSpec, part: Component, parts: list[Component]) -> dict[str, str]:
    options = dict(spec.slurm)
    gres = [item for item in options.pop("gres", "").split(",") if item]
    if not part.gpus and parts[0].gpus:  # what the file says of GPUs is for the other components
        options = {key: value for key, value in options.items() if "gpu" not in key}
        gres = [item for item in gres if not _is_gpu(item)]
    if part.gpus and not (options.keys() & GPU_COUNTS or any(map(_is_gpu, gres))):
        gres.append(f"gpu:{part.gpus}")
    # Slurm's own default, one core and its share of memory, would starve any role.
    if not options.keys() & CPU_OPTIONS:
        options["exclusive"] = ""
    if "exclusive" in options and not options.keys() & MEMORY_OPTIONS:
        options["mem"] = "0"
    excluded = [options.pop("exclude")] if "exclude" in options else []
    if part.nodes > len(part.named):
        excluded += [host for other in parts if other is not part for host in other.named]
    lists = {"nodelist": part.named, "exclude": excluded, "gres": gres}
    return {key: ",".join(items) for key, items in lists.items() if items} | options


def _is_gpu(gres: str) -> bool:
    return gres.partition(":")[0] == "gpu"
