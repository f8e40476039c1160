"""Copy scattered KV blocks between two processes with the mover, NIXL and Mooncake, in one run."""

import argparse
import sys
from pathlib import Path

from ...errors import HostlessError
from .isolation import isolate
from .measure import Plan, measure
from .report import format_report

MOST_BLOCKS = 2**16


def parse_arguments() -> Plan:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    add = parser.add_argument
    default = "(default: %(default)s)"
    add("--peers", metavar="VENV", help="holds NIXL and Mooncake (default: measure no peer)")
    add("--block-kib", type=int, nargs="+", default=[64, 2048], metavar="N", help=default)
    add("--pool-mib", type=int, default=128, metavar="N", help=f"moved by each copy {default}")
    add("--turns", type=int, default=7, metavar="N", help=f"copies by each contender {default}")
    args = parser.parse_args()
    if not all(
        kib > 0 and 1 <= args.pool_mib * 1024 // kib <= MOST_BLOCKS for kib in args.block_kib
    ):
        parser.error(f"--pool-mib must hold from 1 to {MOST_BLOCKS} blocks of each --block-kib")
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    peers = None if args.peers is None else Path(args.peers).expanduser().absolute()
    if peers and not (peers / "bin" / "python").is_file():
        parser.error(f"--peers must name a virtual environment, and {peers} has no bin/python")
    return Plan([kib << 10 for kib in args.block_kib], args.pool_mib << 20, args.turns, peers)


if __name__ == "__main__":
    try:
        plan = parse_arguments()
        if plan.peers:
            isolate()
        print(format_report(measure(plan)))
    except HostlessError as error:
        sys.exit(f"error: {error.one_line()}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
