"""Show the logs of a launched cluster's roles."""

import argparse
import sys

from ..errors import HostlessError
from . import arguments, launched


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launched.add_file_argument(parser)
    roles = parser.add_argument(
        "roles",
        nargs="+",
        default=[],
        metavar="ROLE",
        help="a name such as engine-0, a kind such as engine, or keeper (default: all)",
    )
    roles.required = False  # with nargs="*", a role after a flag would be refused
    parser.usage = "%(prog)s [-h] [-f] [-n N] FILE [ROLE ...]"
    parser.add_argument("-f", "--follow", action="store_true", help="go on showing new lines")
    parser.add_argument(
        "-n",
        "--lines",
        type=arguments.count(0, 100_000),
        default=100,
        metavar="N",
        help="from the end of each log (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from ..cluster.launch.cluster import Cluster
    from ..cluster.launch.logs import READ_SECONDS, read_logs
    from ..cluster.launch.record import RecordFile
    from ..cluster.node.messages import KEEPER, LogLines
    from .console.safe_text import harmless

    launched.prepare()
    record = RecordFile(args.file).require()
    just_one = len(args.roles) == 1 and args.roles[0] in record.roles()
    errors = []

    def show(machine: str, part: LogLines) -> None:
        speaker = f"{KEEPER}@{machine}" if part.role == KEEPER else part.role
        prefix = "" if just_one else f"{speaker} | "
        sys.stdout.write("".join(f"{prefix}{harmless(line)}\n" for line in part.lines))
        sys.stdout.flush()

    def complain(error: HostlessError) -> None:
        errors.append(error)
        print(f"hostless: {error.one_line()}", file=sys.stderr)

    seconds = None if args.follow else READ_SECONDS
    try:
        read_logs(Cluster(record), args.roles, args.lines, show, complain, seconds)
    except BrokenPipeError:
        return 0  # as after `| head`
    return 1 if errors else 0
