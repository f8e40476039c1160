"""A real Slurm in network namespaces: a login host with the controller, and two nodes."""

import os
import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from support.namespaces import IS_ROOT, Network, need_program
from support.processes import PATIENCE, wait_until

PACKAGES = "munge slurm-client slurmctld slurmd"
# No host has these names, so only their NodeAddr reaches them. Slurm believes in n2's GPUs.
NODES = {"n1": "", "n2": "Gres=gpu:2"}
# A namespace's root may not set its groups, which Slurm does only when it is root.
AS_USER = [] if IS_ROOT else ["unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"]
SETTINGS = """\
ClusterName=test
SlurmctldHost=login({login})
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
MessageTimeout=60
KillOnBadExit=1
WaitTime=1
PartitionName=main Nodes=ALL Default=YES MaxTime=2:00:00
"""


class Slurm:
    """Its commands run on `login`, after `prefix` and with `env`."""

    def __init__(self, network, folder):
        self.login = network.add("login")
        self.nodes = {name: network.add(f"host-{name}") for name in NODES}
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.prefix = [*self.login.prefix, *AS_USER]
        self._folder = folder

    def run(self, *words, **options):
        return self.login.must_run(*AS_USER, *words, env=os.environ | self.env, **options).strip()

    def jobs(self):
        """The ids of those that wait or run."""
        return self.run("squeue", "--noheader", "--format=%A").split()

    def steps(self, job):
        """Their names."""
        return self.run("squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%j").split()

    def show(self, job):
        return self.run("scontrol", "show", "job", job)

    def stored(self):
        """Each job's script and environment, as the controller keeps them."""
        files = [path for path in self._folder.glob("state/hash.*/job.*/*") if path.is_file()]
        assert files
        return b"".join(path.read_bytes() for path in files)

    def job_of(self, pid):
        """The id of the job that Slurm counts that process to."""
        titles = [" ".join(parent.cmdline()) for parent in psutil.Process(int(pid)).parents()]
        return re.search(r"slurmstepd: \[(\d+)\.\d+\]", " ".join(titles))[1]

    def occupy(self, *options):
        """The id of a job that runs until it is cancelled."""
        words = ["--parsable", "--output=/dev/null", "--wrap=sleep infinity", *options]
        job = self.run("sbatch", *words)
        wait_until(lambda: "JobState=RUNNING" in self.show(job), "the job to run")
        return job

    def clear(self):
        self.run("scancel", "--me")
        wait_until(lambda: not self.jobs(), "all jobs to end")

    def _start(self, stack):
        folder = self._folder
        nodes = [
            f"NodeName={name} NodeHostname={host.name} NodeAddr={host.address} "
            f"CPUs=4 RealMemory=8000 {NODES[name]}\n"
            for name, host in self.nodes.items()
        ]
        settings = SETTINGS.format(login=self.login.address, folder=folder, user=os.getuid())
        (folder / "slurm.conf").write_text("".join(nodes) + settings)
        (folder / "gres.conf").write_text("NodeName=n2 Name=gpu File=/dev/zero,/dev/full\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munge = [f"--{flag}={folder}/munge.{suffix}" for flag, suffix in files.items()]
        self._daemon(stack, self.login, "munged", "--foreground", "--force", *munge)
        wait_until((folder / "munge.socket").exists, "munged")
        self._daemon(stack, self.login, "slurmctld", "-D")
        wait_until(lambda: "Running as primary" in self.log(), "slurmctld")
        for name, host in self.nodes.items():
            self._daemon(stack, host, "slurmd", "-D", "-N", name)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T") == "idle", "the nodes")

    def log(self):
        return (self._folder / "daemons.log").read_text()

    def _daemon(self, stack, host, name, *words):
        with (self._folder / "daemons.log").open("a") as log:
            process = subprocess.Popen(
                [*host.prefix, *AS_USER, need_program(name, PACKAGES), *words],
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        stack.callback(process.wait, PATIENCE)
        stack.callback(process.kill)


@contextmanager
def running_slurm():
    for program in ("munged", "sbatch", "slurmctld", "slurmd"):
        need_program(program, PACKAGES)
    # Its sockets need a short path.
    with tempfile.TemporaryDirectory() as folder, Network() as network, ExitStack() as stack:
        slurm = Slurm(network, Path(folder))
        try:
            slurm._start(stack)
            yield slurm
        finally:
            print(slurm.log())  # pytest shows it if a test failed
