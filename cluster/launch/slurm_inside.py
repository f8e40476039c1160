"""A launch from inside the user's own job, made by salloc or sbatch, runs as one step of it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ...errors import HostlessError
from ..file.placement import Wanted
from . import slurm_commands as slurm
from .slurm_job import keeper_step
from .slurm_queue import polls
from .via import Say

STEP_SECONDS = 120


@dataclass(frozen=True)
class SurroundingJob:
    id: str
    hosts: list[str]  # those of its nodes that the cluster takes

    def step(self, keeper: list[str], name: str) -> list[str]:
        nodes = [f"--nodelist={','.join(self.hosts)}", f"--nodes={len(self.hosts)}"]
        return keeper_step(keeper, name, f"--jobid={self.id}", *nodes)

    def start_keepers(self, keeper: list[str], name: str, log: Path) -> None:
        """Their srun outlives this process."""
        with log.open("wb") as output:
            srun = subprocess.Popen(
                self.step(keeper, name),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=slurm.environment(),
                start_new_session=True,
            )
        try:
            for _ in polls(STEP_SECONDS):
                if slurm.own_steps(name):
                    return
                if srun.poll() is not None:
                    break
            raise HostlessError(f"Nothing started in Slurm job {self.id}; see why in {log}.")
        except BaseException:
            srun.terminate()  # it has no step to cancel yet
            raise


def surrounding_job(wanted: Wanted, say: Say) -> SurroundingJob | None:
    """The job that this process is in, if it has the nodes."""
    if not (id_ := os.environ.get("SLURM_JOB_ID")):
        return None
    for job in slurm.own_jobs():
        if job.id == id_ and job.state == "RUNNING":
            nodes = slurm.node_names(job.nodes)
            others = [node for node in nodes if node not in wanted.named]
            if wanted.named.keys() <= set(nodes) and len(others) >= len(wanted.more):
                say(f"Using Slurm job {id_}, which this runs in; [slurm] does not apply")
                return SurroundingJob(id_, [*wanted.named, *others[: len(wanted.more)]])
            say(f"Slurm job {id_}, which this runs in, has only {job.nodes}; asking for another")
    return None
