"""Check this machine's RDMA ports, limits and CPU, and its link to an engine."""

import argparse
import os
import threading

from . import arguments
from .fabric_flags import add_fabric_flags, fabric_options
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        type=arguments.peer_address,
        metavar="HOST:PORT",
        help="also connect to this engine, and make a transfer",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    add_fabric_flags(parser)


def run(args: argparse.Namespace) -> int:
    from ..cluster.doctor.checkup import examine
    from ..cluster.doctor.findings import Verdict, as_json, as_text, worst

    findings = []
    for finding in examine(fabric_options(args), args.engine):
        findings.append(finding)
        if not args.json:
            announce(as_text(finding))
    if args.json:
        announce(as_json(findings))
    status = 1 if worst(findings) is Verdict.FAILURE else 0
    if threading.active_count() > 1:
        os._exit(status)  # Python would wait for the threads of a check that is stuck
    return status
