"""Measure a real frontend with the model left out: streaming, the first token, and a soak."""

import argparse
from collections.abc import Awaitable, Callable

from ...nic.descriptors import allow_descriptors
from ..result_file import writable_path, write_json
from ..servers import run_and_exit
from .first_token import FirstToken, measure_first_token
from .rig import rigged
from .soak import Soak, soak
from .streaming import Streaming, measure_streaming

PARTS = ("soak", "streaming", "first-token")  # the soak needs a heap that is still small
LEAST_SEATS = 256

Result = Streaming | FirstToken | Soak


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"python -m {__package__}",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Hub id or a folder, of which only the tokenizer and the chat template are used",
    )
    add("--streams", type=count, default=256, metavar="N", help="that run together")
    add("--tokens", type=count, default=128, metavar="N", help="of each of those streams")
    add("--rounds", type=count, default=3, metavar="N", help="of streaming, for each side")
    add("--requests", type=count, default=500, metavar="N", help="whose first token is timed")
    add("--soak-streams", type=count, default=1000, metavar="N", help="that are open at once")
    add(
        "--soak-requests",
        type=count,
        default=10000,
        metavar="N",
        help="that follow them; half as many go before",
    )
    add("--json", metavar="FILE", help="also write the figures to FILE")
    args = parser.parse_args()
    if args.requests < 2:
        parser.error("--requests must be 2 or more")
    return args


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


async def run(args: argparse.Namespace) -> int:
    path = None if args.json is None else writable_path(args.json)
    allow_descriptors()
    results: dict[str, Result] = {}
    async with rigged(args.model, max(LEAST_SEATS, args.streams, args.soak_streams)) as rig:
        parts: dict[str, Callable[[], Awaitable[Result]]] = {
            "streaming": lambda: measure_streaming(rig, args.streams, args.tokens, args.rounds),
            "first-token": lambda: measure_first_token(rig, args.requests),
            "soak": lambda: soak(rig, args.soak_streams, args.soak_requests),
        }
        for name in filter(args.only.__contains__, PARTS):
            results[name] = await parts[name]()
            print(results[name].report(), end="\n\n", flush=True)
    if path:
        write_json(path, {"settings": vars(args), **results})
    soaked = results.get("soak")
    return int(isinstance(soaked, Soak) and bool(soaked.problems()))


if __name__ == "__main__":
    run_and_exit(run(parse_arguments()))
