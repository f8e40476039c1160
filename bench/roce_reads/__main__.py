"""Measure 64 KiB READs on soft-RoCE against ib_read_bw, between the same two nodes."""

import argparse
from statistics import median

from ...testbed.roce.guests import start_guests
from ..command import Results, new_parser, run_benchmark, whole
from ..figure import Figure
from .comparison import OURS, compare, require_perftest

TARGET_RATIO = 0.85


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("roce_reads", __doc__)
    add = parser.add_argument
    add("--reads", type=whole(5), default=2048, metavar="N", help="in a round; ib_read_bw needs 5")
    add("--rounds", type=whole(), default=5, metavar="N", help="turns for each side")
    return parser.parse_args()


def measure(args: argparse.Namespace) -> Results:
    require_perftest()
    with start_guests() as pair:
        rates = compare(pair, args.reads, args.rounds)
    best = max((name for name in rates if name != OURS), key=lambda name: median(rates[name]))
    rate = Figure(
        name="READs of 64 KiB",
        unit="MiB/s",
        ours=rates[OURS],
        peer=rates[best],
        peer_name=best,
        target_ratio=TARGET_RATIO,
        ran_on="soft-RoCE",
        note=f"Between two {pair.backend} guests, which says nothing of a real NIC's speed.",
    )
    return Results([rate], {"mib_per_second": rates})


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
