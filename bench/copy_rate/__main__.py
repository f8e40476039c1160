"""Copy scattered KV blocks between two processes with the mover, NIXL and Mooncake, in one run."""

import argparse
from pathlib import Path

from ..command import Results, new_parser, run_benchmark, whole
from .isolation import isolate
from .measure import Plan, measure
from .report import figures

MOST_BLOCKS = 2**16


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("copy_rate", __doc__)
    add = parser.add_argument
    add("--peers", metavar="VENV", help="holds NIXL and Mooncake")
    add("--block-kib", type=whole(), nargs="+", default=[64, 2048], metavar="N", help="of a block")
    add("--pool-mib", type=whole(), default=128, metavar="N", help="moved by each copy")
    add("--turns", type=whole(), default=7, metavar="N", help="copies by each contender")
    args = parser.parse_args()
    if not all(1 <= args.pool_mib * 1024 // kib <= MOST_BLOCKS for kib in args.block_kib):
        parser.error(f"--pool-mib must hold from 1 to {MOST_BLOCKS} blocks of each --block-kib")
    if args.peers and not Path(args.peers, "bin", "python").expanduser().is_file():
        parser.error(f"--peers must name a virtual environment, and {args.peers} has no bin/python")
    return args


def compare(args: argparse.Namespace) -> Results:
    peers = Path(args.peers).expanduser().absolute() if args.peers else None
    if peers:
        isolate()
    sizes = [kib << 10 for kib in args.block_kib]
    cases = measure(Plan(sizes, args.pool_mib << 20, args.turns, peers))
    return Results(figures(cases), {"cases": cases})


if __name__ == "__main__":
    run_benchmark(compare, parse_arguments())
