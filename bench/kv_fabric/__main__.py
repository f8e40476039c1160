"""Measure what the KV fabric gains, with real engines over HTTP, and what routing costs."""

import argparse

from ...frontends.routing.router import SHORT_TOKENS
from ...ringbuf.records import BLOCK_TOKENS
from ..result_file import writable_path, write_json
from ..servers import run_and_exit
from . import decision, disaggregation, pause, peer_prefix

NAMES = ("decision", "peer-prefix", "pause", "disaggregation")
LEAST = {
    "decisions": 1,
    "rounds": 1,
    "prefix_tokens": BLOCK_TOKENS,
    "streams": 1,
    "prompts": 1,
    "prompt_tokens": SHORT_TOKENS + 1,
    "seconds_apart": 0,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"python -m {__package__}",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    add("--only", default=",".join(NAMES), metavar="NAME,...", help="the measures to take")
    add("--decisions", type=int, default=5000, metavar="N", help="decision: how many are timed")
    add("--rounds", type=int, default=7, metavar="N", help="peer-prefix and pause: of each case")
    add("--prefix-tokens", type=int, default=2000, metavar="N", help="peer-prefix: of each")
    add("--streams", type=int, default=4, metavar="N", help="disaggregation: that run throughout")
    add("--prompts", type=int, default=10, metavar="N", help="disaggregation: long prompts")
    add("--prompt-tokens", type=int, default=1000, metavar="N", help="disaggregation: of each")
    add("--seconds-apart", type=float, default=5, metavar="S", help="disaggregation: on average")
    add("--seed", type=int, default=0, metavar="N", help="of prompts and arrivals")
    add("--json", metavar="FILE", help="also write the figures to FILE")
    args = parser.parse_args()
    args.only = [name.strip() for name in args.only.split(",")]
    if unknown := [name for name in args.only if name not in NAMES]:
        parser.error(f"--only has no {unknown[0]!r}; choose from {', '.join(NAMES)}")
    for name, least in LEAST.items():
        if not least <= getattr(args, name) < 2**31:
            parser.error(f"--{name.replace('_', '-')} must be a number from {least} up")
    return args


async def run(args: argparse.Namespace) -> None:
    path = None if args.json is None else writable_path(args.json)
    results: dict[str, object] = {"settings": vars(args)}
    if "decision" in args.only:
        results["decision_ms"] = times = decision.measure(args.decisions, args.seed)
        print(decision.report(times), end="\n\n", flush=True)
    if "peer-prefix" in args.only:
        firsts = await peer_prefix.measure(args.model, args.prefix_tokens, args.rounds, args.seed)
        results["peer_prefix"] = firsts
        print(peer_prefix.report(firsts), end="\n\n", flush=True)
    if "pause" in args.only:
        results["pause"] = pauses = await pause.measure(args.model, args.rounds, args.seed)
        print(pause.report(pauses), end="\n\n", flush=True)
    if "disaggregation" in args.only:
        workload = disaggregation.Workload(
            args.streams, args.prompts, args.prompt_tokens, args.seconds_apart, args.seed
        )
        results["disaggregation"] = outcomes = await disaggregation.measure(args.model, workload)
        print(disaggregation.report(outcomes), flush=True)
    if path:
        write_json(path, results)


if __name__ == "__main__":
    run_and_exit(run(parse_arguments()))
