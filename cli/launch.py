"""Start the cluster that a file describes, and print its URL once it has answered."""

import argparse

from . import arguments, launched
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launched.add_file_argument(parser)
    parser.add_argument(
        "--via",
        choices=["local", "ssh", "slurm"],
        default="local",
        help="how to reach the machines (default: %(default)s)",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the commands or the script, and start nothing"
    )
    parser.add_argument(
        "--timeout",
        type=arguments.seconds(1),
        default=1800.0,
        metavar="SECONDS",
        help="for the roles to become ready, downloads included (default: %(default)g)",
    )


def run(args: argparse.Namespace) -> int:
    from ..cluster.launch.launch import dry_run, launch
    from .cluster_file import load
    from .console.progress import Progress

    spec = load(args.file)
    launched.prepare()
    if args.dry_run:
        announce(dry_run(spec, args.via).rstrip("\n"))
        return 0
    with Progress() as progress:
        record = launch(spec, args.via, args.timeout, progress)
        progress.say("The cluster is up. `hostless status`, `logs` and `down` take the same file.")
    for url in record.urls():
        announce(url)
    return 0
