"""Do on this machine what a launcher asks. It is internal, and may change with any release."""

import argparse
import os
import socket


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cluster", metavar="CLUSTER")
    parser.add_argument("machine", nargs="?", metavar="MACHINE", help="(default: its Slurm name)")
    parser.add_argument("--keep", action="store_true", help="be the keeper of this machine's roles")
    parser.add_argument("--detached", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from ..cluster.node.folder import Folder

    machine = args.machine or os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    if args.keep:
        from ..cluster.node.keeper_process import keep

        keep(Folder(args.cluster, machine), args.detached)

    from ..cluster.node.dialogue import converse
    from ..cluster.node.requests import answer

    converse(lambda request: answer(request, Folder(args.cluster, machine)))
