"""Stop the cluster that was launched from a file."""

import argparse

from . import launched
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launched.add_file_argument(parser)
    parser.add_argument(
        "--forget",
        action="store_true",
        help="count a machine that cannot be reached as stopped",
    )


def run(args: argparse.Namespace) -> int:
    from ..cluster.launch.down import down
    from ..cluster.launch.record import RecordFile
    from .console.progress import Progress

    launched.prepare()
    with Progress() as progress:
        progress.waiting("the roles to stop")
        was_up = down(RecordFile(args.file), progress.say, forget=args.forget)
    announce("The cluster is down." if was_up else "The cluster was not up.")
    return 0
