"""Waits for a job to leave Slurm's queue, and says why it has not."""

import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

from ...errors import HostlessError
from ..file.spec import ClusterSpec
from . import slurm_commands as slurm
from .slurm_commands import Job
from .via import Say

QUEUE_SECONDS = 3600
FIRST_POLL_SECONDS = 0.1
LONGEST_POLL_SECONDS = 10.0
POLL_GROWTH = 1.3
# Slurm keeps such a job pending, in case an administrator changes the limit.
HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|BadConstraints|Invalid(Account|QOS)|DependencyNeverSatisfied"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*"
)


def polls(seconds: float) -> Iterator[None]:
    """Ever further apart, since the controller serves everybody."""
    deadline, pause = time.monotonic() + seconds, FIRST_POLL_SECONDS
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * POLL_GROWTH, LONGEST_POLL_SECONDS)
        yield


def wait_for_start(spec: ClusterSpec, name: str, parts: int, log: Path, say: Say) -> list[Job]:
    """Returns the job's components. If the file gives a deadline, Slurm bounds the wait."""
    said = ""
    for _ in polls(math.inf if "deadline" in spec.slurm else QUEUE_SECONDS):
        jobs = slurm.own_jobs(name)
        if not jobs:
            raise HostlessError(f"Slurm has lost the job {name}; launch again.")
        title = f"Slurm job {jobs[0].id}"
        for job in jobs:
            _refuse_if_lost(job, title, spec, log)
        waiting = [job for job in jobs if job.state != "RUNNING"]
        if len(jobs) == parts and not waiting:
            until = f", until {jobs[0].ends}" if jobs[0].ends[:1].isdigit() else ""
            say(f"{title} runs on {' and '.join(job.nodes for job in jobs)}{until}")
            return jobs
        if waiting and (news := f"{title} {_progress(waiting)}") != said:
            say(said := news)
    raise HostlessError(
        f"After {QUEUE_SECONDS / 60:g} minutes, {said}; to wait longer, give a `time` and a "
        '`deadline` such as "now+24hours" under [slurm].'
    )


def _refuse_if_lost(job: Job, title: str, spec: ClusterSpec, log: Path) -> None:
    if job.fate:
        remedy = f"see {log} on {job.nodes}" if job.state == "FAILED" else "launch again"
        raise HostlessError(f"{title} {job.fate} before the cluster started; {remedy}.")
    if HOPELESS.fullmatch(job.reason):
        raise HostlessError(
            f"{title} can never start ({job.reason}); compare the [slurm] options in "
            f"{spec.path} with the limits that `sinfo` and `sacctmgr show qos` give."
        )


def _progress(waiting: list[Job]) -> str:
    job = next((job for job in waiting if job.reason != "None"), waiting[0])
    reason = "" if job.reason == "None" else f" ({job.reason})"
    expected = job.state == "PENDING" and job.starts[:1].isdigit()
    return f"is {job.state.lower()}{reason}" + (f", expected at {job.starts}" if expected else "")
