"""Machines from Slurm. The keepers are a job's steps, so Slurm owns every process."""

import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress

from ...nic.user_folders import state_home
from ..file.placement import Placement, Wanted, machines_wanted, place
from ..file.spec import ClusterSpec
from ..node.caller import Node, node_words
from . import slurm_commands as slurm
from . import slurm_job
from .dry_run import describe_roles
from .local import own_command
from .slurm_commands import Job
from .slurm_inside import surrounding_job
from .slurm_queue import polls, wait_for_start
from .via import Memo, Say

END_SECONDS = 180


class SlurmVia:
    """Its job, or its step in the user's own job, goes by a name that no other has. The name is
    known before Slurm is asked, and unlike an id it is never used again.
    """

    in_job = True

    def __init__(self, cluster: str, memo: Memo) -> None:
        self._cluster, self.memo = cluster, memo
        self._log = state_home() / "launches" / f"{cluster}.slurm.log"
        self._has_ended = False

    def dry_run(self, spec: ClusterSpec) -> str:
        wanted, name = machines_wanted(spec), self._new_name()
        keeper = slurm_job.keeper_command(spec, self._cluster)
        if around := surrounding_job(wanted, lambda _: None):
            text, hosts = shlex.join(around.step(keeper, name)), around.hosts
        else:
            parts = slurm_job.components(wanted)
            command = shlex.join(slurm_job.sbatch_words(spec, parts, name))
            text = f"{command} <<'END'\n{slurm_job.script(keeper, parts, name, self._log)}END"
            hosts = [f"NODE{number}" for number in range(1, len(wanted.more) + 1)]
        return f"{text}\n\n{describe_roles(place(spec, hosts))}"

    def acquire(self, spec: ClusterSpec, save_memo: Callable[[], None], say: Say) -> Placement:
        wanted = machines_wanted(spec)
        slurm.run("sinfo", "--version")  # where there is no Slurm, there is nothing to release
        around = surrounding_job(wanted, say)
        self.memo["name"] = self._new_name()
        if around:
            self.memo |= {"job": around.id, "borrowed": "yes"}
            save_memo()
            keeper = slurm_job.keeper_command(spec, self._cluster)
            around.start_keepers(keeper, self.memo["name"], self._log)
            hosts = around.hosts
        else:
            save_memo()
            hosts = self._start_job(spec, wanted, say)
        save_memo()
        return place(spec, slurm_job.in_wanted_order(wanted, hosts), slurm.node_addresses(hosts))

    def node(self, machine: str, hostless: str | None) -> Node:
        request = node_words(self._cluster, machine)
        if self._has_ended:  # only its logs are left, in a home folder that we may share
            return Node(machine, [*own_command(), *request])
        where = [f"--jobid={self.memo['job']}", *self.memo.get(f"group {machine}", "").split()]
        where += [f"--nodelist={machine}", "--nodes=1", "--ntasks=1"]
        srun = ["srun", "--quiet", "--job-name=hostless-request", *where, *slurm_job.STEP_OPTIONS]
        command = [*srun, *slurm_job.hostless_words(hostless), *request]
        return Node(machine, command, slurm.environment())

    def ended(self) -> str | None:
        fate = self._fate()
        self._has_ended = fate is not None
        return fate

    def release(self, say: Say) -> None:
        if not (running := self._running()):
            return
        remedy = f"run `scancel {' '.join(running)}`"
        slurm.run("scancel", "--quiet", *running, remedy=remedy)
        for _ in polls(END_SECONDS):
            if not self._running():
                return
        say(f"Slurm is still ending {' and '.join(running)}; `squeue --me` shows when it is done.")

    def _start_job(self, spec: ClusterSpec, wanted: Wanted, say: Say) -> list[str]:
        parts, name = slurm_job.components(wanted), self.memo["name"]
        self._log.unlink(missing_ok=True)
        answer = slurm.run(
            *slurm_job.sbatch_words(spec, parts, name),
            script=slurm_job.script(
                slurm_job.keeper_command(spec, self._cluster), parts, name, self._log
            ),
            remedy=f"compare the hosts, GPUs and [slurm] options in {spec.path} with `sinfo`",
        )
        self.memo["job"] = answer.split()[-1].partition(";")[0]
        hosts = []
        for index, job in enumerate(wait_for_start(spec, name, len(parts), self._log, say)):
            nodes = slurm.node_names(job.nodes)
            hosts += nodes
            for option in slurm_job.het_group(index, len(parts)):
                self.memo |= {f"group {node}": option for node in nodes}
        return hosts

    def _fate(self) -> str | None:
        if "job" not in self.memo:
            return "Slurm was never given its job"
        job = f"Slurm job {self.memo['job']}"
        parts = self._jobs()
        if not parts:  # Slurm has forgotten it
            return f"{job} {self._logged_fate()}"
        if fate := parts[0].fate:
            return f"{job} {fate}"
        if "borrowed" in self.memo and not slurm.own_steps(self.memo["name"]):
            return f"its step in {job} has ended"
        return None

    def _jobs(self) -> list[Job]:
        if "borrowed" in self.memo:
            return [job for job in slurm.own_jobs() if job.id == self.memo["job"]]
        return slurm.own_jobs(self.memo["name"])

    def _running(self) -> list[str]:
        """The ids to cancel."""
        if "name" not in self.memo:
            return []
        if "borrowed" in self.memo:
            return slurm.own_steps(self.memo["name"])
        return [job.id for job in self._jobs() if job.state not in slurm.END_STATES]

    def _logged_fate(self) -> str:
        with suppress(OSError):
            if b"DUE TO TIME LIMIT" in self._log.read_bytes():
                return slurm.END_STATES["TIMEOUT"]
        return "has ended"

    def _new_name(self) -> str:
        return f"hostless-{self._cluster}-{secrets.token_hex(4)}"
