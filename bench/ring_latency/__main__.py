"""Time a request to its first event over shm and over ZeroMQ, with no model, in one run."""

import argparse

from ..command import Results, new_parser, run_benchmark, whole
from .measure import Plan, measure
from .report import figures
from .ring_side import LONGEST_PROMPT


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("ring_latency", __doc__)
    add, length = parser.add_argument, whole(1, LONGEST_PROMPT)
    add("--prompt-tokens", type=length, nargs="+", default=[32, 512], metavar="N", help="lengths")
    add("--warm", type=whole(), default=5000, metavar="N", help="requests back to back")
    add("--idle", type=whole(0), default=20, metavar="N", help="requests after 1 s of rest")
    return parser.parse_args()


async def compare(args: argparse.Namespace) -> Results:
    cases = await measure(Plan(args.prompt_tokens, args.warm, args.idle))
    return Results(figures(cases), {"cases": cases})


if __name__ == "__main__":
    run_benchmark(compare, parse_arguments())
