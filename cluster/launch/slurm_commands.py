"""Runs Slurm's own commands, and reads what they print."""

import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from ...errors import HostlessError
from ...nic import cluster_key

COMMAND_SECONDS = 120
# These say how to reach Slurm. The others describe a job that we may be inside, or filter output.
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
DROPPED_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_")
END_STATES = {
    "BOOT_FAIL": "could not boot its nodes",
    "CANCELLED": "was cancelled",
    "COMPLETED": "has finished",
    "DEADLINE": "missed its deadline",
    "FAILED": "failed",
    "NODE_FAIL": "lost a node",
    "OUT_OF_MEMORY": "ran out of memory",
    "PREEMPTED": "was preempted",
    "TIMEOUT": "reached its time limit",
}


class Job(NamedTuple):
    """Or one component of a heterogeneous job."""

    id: str
    state: str
    nodes: str  # such as gpu[1-4]
    starts: str  # a time, or N/A
    ends: str
    reason: str

    @property
    def fate(self) -> str | None:
        """None until it ends."""
        return "is ending" if self.state == "COMPLETING" else END_STATES.get(self.state)


def environment() -> dict[str, str]:
    """It lacks the cluster key, because Slurm stores a job's environment."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in KEPT_VARIABLES
        or not (name.startswith(DROPPED_PREFIXES) or name == cluster_key.VARIABLE)
    }


def run(*words: str, script: str = "", remedy: str = "check that `sinfo` works here") -> str:
    try:
        result = subprocess.run(
            words,
            input=script,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env=environment(),
            timeout=COMMAND_SECONDS,
            start_new_session=True,  # a second Ctrl-C must not end the scancel of the first
        )
    except OSError as error:
        raise HostlessError(
            f"Cannot run {words[0]} ({error.strerror}); run this on a login node of Slurm."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise HostlessError(
            f"{words[0]} has not answered in {COMMAND_SECONDS} s; check Slurm's controller."
        ) from error
    if result.returncode:
        lines = [
            line.removeprefix(f"{words[0]}: ").removeprefix("error: ").strip()
            for line in result.stderr.splitlines()
        ]
        said = " / ".join(filter(None, lines)) or f"exit status {result.returncode}"
        raise HostlessError(f"{words[0]} failed ({said}); {remedy}.")
    return result.stdout


def own_jobs(name: str | None = None) -> list[Job]:
    """In the order of their ids. Slurm lists those that have ended for a few minutes."""
    named = [f"--name={name}"] if name else []
    listing = _queue("--states=all", "--format=%A|%T|%N|%S|%e|%r", *named)
    return sorted((Job(*line.split("|", 5)) for line in listing), key=lambda job: int(job.id))


def own_steps(name: str) -> list[str]:
    """The ids of those that run."""
    steps = (line.partition("|") for line in _queue("--steps", "--format=%i|%j"))
    return [id_ for id_, _, its_name in steps if its_name == name]


def node_names(nodes: str) -> list[str]:
    return run("scontrol", "show", "hostnames", nodes).split()


def node_addresses(names: Iterable[str]) -> dict[str, str]:
    """Each one's NodeAddr."""
    nodes = f"--nodes={','.join(names)}"
    listing = run("sinfo", "--all", "--noheader", "--Node", nodes, "--format=%N %o")
    return dict(map(str.split, listing.splitlines()))


def _queue(*options: str) -> list[str]:
    return run("squeue", "--me", "--all", "--noheader", *options).splitlines()
