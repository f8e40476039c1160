"""Runs one part in a process of its own, for a bounded time."""

import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from ...errors import HostlessError
from ..children import end, last_line, spawn
from ..figure import Figure
from .parts import Part
from .records import Folder, Outcome, Record, Run

# A part's time limit leaves room for a slow machine, and for a model's download.
LIMIT_FACTOR, LEAST_LIMIT_SECONDS = 5, 600
MOST_REASON_CHARACTERS = 500
# As it was before the check for a GPU, which changes it.
_ENVIRONMENT = dict(os.environ)


@dataclass(frozen=True)
class Plan:
    arguments: Sequence[str] = ()
    lacked: Sequence[str] = ()
    skipped: str = ""  # why


class _Results(msgspec.Struct):
    figures: list[Figure]


def plan_for(part: Part) -> Plan:
    try:
        arguments = [word for need in part.needs for word in need() or ()]
    except HostlessError as error:
        return Plan(skipped=error.one_line())
    lacked = []
    for want in part.wants:
        try:
            arguments += want() or ()
        except HostlessError as error:
            lacked.append(error.one_line())
    return Plan(arguments, lacked)


def run_part(part: Part, folder: Folder, limit: float | None = None) -> Record:
    """What it returns is of this attempt alone. Ctrl-C ends the part, and is its outcome."""
    record = Record(part=part.name, title=part.title, plot=part.plot, outcome="skipped")
    if (plan := plan_for(part)).skipped:
        record.reason = plan.skipped
        return record
    output = folder.file("logs", part.name, ".json")
    output.unlink(missing_ok=True)
    *words, json_flag = part.words
    words += plan.arguments
    limit = limit or max(LIMIT_FACTOR * 60 * part.minutes, LEAST_LIMIT_SECONDS)
    began, clock = datetime.now(UTC).isoformat("T", "seconds"), time.monotonic()
    command = [sys.executable, "-P", "-m", *words, json_flag, str(output.absolute())]
    record.outcome, record.reason = _execute(command, output.with_suffix(".log"), limit)
    if figures := _figures(output):
        record.run = Run(
            began=began,
            seconds=round(time.monotonic() - clock, 1),
            machine=_machine(),
            command=shlex.join(["python", "-m", *map(_without_folder, words)]),
            lacked=list(plan.lacked),
            trouble=record.reason,
            figures=figures,
        )
    elif record.outcome == "passed":
        record.outcome, record.reason = "failed", "it gave no figures"
    return record


def _execute(command: Sequence[str], log_path: Path, limit: float) -> tuple[Outcome, str]:
    log_path.unlink(missing_ok=True)
    with log_path.open("a+b") as log:
        process = spawn(command, log, _ENVIRONMENT)
        try:
            if (status := process.wait(limit)) == 0:
                return "passed", ""
        except subprocess.TimeoutExpired:
            return "timed out", f"it took more than {limit:g} s; raise --time-limit"
        except KeyboardInterrupt:
            return "interrupted", "the suite was stopped"
        finally:
            end(process)
        said = last_line(log).removeprefix("error: ")[:MOST_REASON_CHARACTERS]
        cause = said if status > 0 and said else f"it ended with status {status}"
        return "failed", f"{HostlessError(cause).one_line()} (more in logs/{log_path.name})"


def _figures(output: Path) -> list[Figure]:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(output.read_bytes(), type=_Results).figures
    return []


def _without_folder(word: str) -> str:
    """Results get published, and this machine's paths are of no use to a reader."""
    return os.path.basename(word) if os.path.isabs(word) else word


def _machine() -> str:
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    cpu = found[1] if found else platform.machine()
    return f"{len(os.sched_getaffinity(0))} CPUs of {cpu}, Hostless {version('hostless')}"
