"""Show how each role of a launched cluster is."""

import argparse
import sys
from typing import TYPE_CHECKING

from ..errors import HostlessError
from . import launched
from .streams import announce

if TYPE_CHECKING:
    from ..cluster.launch.status import Standing

HEALTHY, IMPAIRED, DOWN = 0, 1, 3  # the last as for a system's services
HEADINGS = ["ROLE", "MACHINE", "STATE", "FOR", "RESTARTS", "PID", "ADDRESS", "NOTE"]
UNITS = {"d": 86400, "h": 3600, "min": 60}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launched.add_file_argument(parser)


def run(args: argparse.Namespace) -> int:
    from ..cluster.launch.cluster import Cluster
    from ..cluster.launch.record import RecordFile
    from ..cluster.launch.status import Survey, survey

    launched.prepare()
    record = RecordFile(args.file).find()
    found = survey(Cluster(record)) if record else Survey()
    if found.roles:
        announce(_table([HEADINGS, *map(_row, found.roles)]) + "\n")
    for error in found.errors:
        print(f"hostless: {error.one_line()}", file=sys.stderr)
    if record is None or not (found.running or found.errors):
        why = f" ({found.ended.rstrip('.')})" if found.ended else ""
        announce(f"The cluster is down{why}.")
        return DOWN
    announce(f"etcd: {record.etcd}")
    announce("The cluster is up." if found.healthy else "The cluster is not fully up.")
    return HEALTHY if found.healthy else IMPAIRED


def _row(standing: "Standing") -> list[str]:
    role, report = standing.role, standing.report
    figures, note = ["-", "-", "-"], ""
    if report:
        figures = [_duration(report.seconds), str(report.restarts), str(report.pid or "-")]
        settled = "; ".join(filter(None, [report.model, report.pairing]))
        note = settled if report.state == "ready" else report.detail
    return [role.name, standing.machine, standing.state, *figures, role.url or role.address, note]


def _duration(seconds: float) -> str:
    for unit, length in UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(HostlessError(line).one_line() for line in lines)
