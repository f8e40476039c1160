"""Measure what the KV fabric gains, with real engines over HTTP, and what routing costs."""

import argparse

from ...frontends.routing.router import SHORT_TOKENS
from ...ringbuf.records import BLOCK_TOKENS
from ..command import Results, add_model, add_only, new_parser, number, run_benchmark, whole
from . import decision, disaggregation, pause, peer_prefix

NAMES = ("decision", "peer-prefix", "pause", "disaggregation")


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("kv_fabric", __doc__)
    add_model(parser)
    add_only(parser, NAMES)
    for flag, least, default, meaning in (
        ("--decisions", 1, 5000, "decision: how many are timed"),
        ("--rounds", 1, 7, "peer-prefix and pause: of each case"),
        ("--prefix-tokens", BLOCK_TOKENS, 2000, "peer-prefix: of each"),
        ("--streams", 1, 4, "disaggregation: that run throughout"),
        ("--prompts", 1, 10, "disaggregation: long prompts"),
        ("--prompt-tokens", SHORT_TOKENS + 1, 1000, "disaggregation: of each"),
        ("--seed", 0, 0, "of prompts and arrivals"),
    ):
        parser.add_argument(flag, type=whole(least), default=default, metavar="N", help=meaning)
    parser.add_argument(
        "--seconds-apart", type=number(0), default=5, metavar="S", help="disaggregation: on average"
    )
    return parser.parse_args()


async def measure(args: argparse.Namespace) -> Results:
    figures = []
    details: dict[str, object] = {}
    if "decision" in args.only:
        details["decision_ms"] = times = await decision.measure(args.decisions, args.seed)
        figures += decision.figures(times)
    if "peer-prefix" in args.only:
        firsts = await peer_prefix.measure(args.model, args.prefix_tokens, args.rounds, args.seed)
        details["peer_prefix"] = firsts
        figures += peer_prefix.figures(firsts)
    if "pause" in args.only:
        details["pause"] = pauses = await pause.measure(args.model, args.rounds, args.seed)
        figures += pause.figures(pauses)
    if "disaggregation" in args.only:
        workload = disaggregation.Workload(
            args.streams, args.prompts, args.prompt_tokens, args.seconds_apart, args.seed
        )
        details["disaggregation"] = outcomes = await disaggregation.measure(args.model, workload)
        figures += disaggregation.figures(outcomes)
    return Results(figures, details)


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
