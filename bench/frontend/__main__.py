"""Measure a real frontend with the model left out: streaming, the first token, and a soak."""

import argparse
from collections.abc import Awaitable, Callable

from ...nic.descriptors import allow_descriptors
from ..command import Results, add_model, add_only, new_parser, run_benchmark, whole
from .first_token import FirstToken, measure_first_token
from .rig import rigged
from .soak import Soak, soak
from .streaming import Streaming, measure_streaming

PARTS = ("soak", "streaming", "first-token")  # the soak needs a heap that is still small
LEAST_SEATS = 256

Result = Streaming | FirstToken | Soak


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("frontend", __doc__)
    add_only(parser, PARTS)
    add_model(parser, "a Hub id or a folder: only its tokenizer and chat template are used")
    for flag, least, default, meaning in (
        ("--streams", 1, 256, "that run together"),
        ("--tokens", 1, 128, "of each of those streams"),
        ("--rounds", 1, 3, "of streaming, for each side"),
        ("--requests", 2, 500, "whose first token is timed"),
        ("--soak-streams", 1, 1000, "that are open at once"),
        ("--soak-requests", 1, 10000, "that follow them; half as many go before"),
    ):
        parser.add_argument(flag, type=whole(least), default=default, metavar="N", help=meaning)
    return parser.parse_args()


async def measure(args: argparse.Namespace) -> Results:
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
    figures = [figure for result in results.values() for figure in result.figures()]
    soaked = results.get("soak")
    return Results(figures, results, soaked.problems() if isinstance(soaked, Soak) else ())


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
