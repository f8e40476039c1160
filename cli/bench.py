"""Measure the latency and throughput of any OpenAI-compatible server."""

import argparse
import math
import random
from contextlib import suppress
from typing import TYPE_CHECKING

from ..nic.descriptors import allow_descriptors
from .remote import api_key

if TYPE_CHECKING:
    from ..bench.summary import Summary

MAX_COUNT = 10_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server, such as http://127.0.0.1:8000")
    add("--model", metavar="NAME", help="the model to ask for (default: the server's first)")
    add(
        "--endpoint",
        type=lambda typed: "/v1/" + typed.strip("/").removeprefix("v1/"),
        choices=["/v1/completions", "/v1/chat/completions"],
        metavar="PATH",
        help="/v1/completions (the default) or /v1/chat/completions",
    )
    for flag, default, meaning in (
        ("--num-prompts", 16, "requests to send"),
        ("--random-input-len", 128, "tokens in each prompt"),
        ("--random-output-len", 64, "tokens to generate for each prompt"),
        ("--max-concurrency", None, "most requests in flight"),
    ):
        text = f"{meaning} (default: {default or 'no limit'})"
        add(flag, type=_count, default=default, metavar="N", help=text)
    add(
        "--request-rate",
        type=_rate,
        metavar="R",
        help="Poisson arrivals, R a second on average (default: inf, all at once)",
    )
    add(
        "--ignore-eos",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="ask the server to generate past the end-of-text token (default: on)",
    )
    add("--seed", type=int, metavar="N", help="fixes prompts and arrivals (default: a new one)")
    add(
        "--timeout",
        type=_positive,
        default=600.0,
        metavar="SECONDS",
        help="fail a request that takes longer (default: 600)",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--result-filename", metavar="FILE", help="also write the JSON to FILE")


def run(args: argparse.Namespace) -> int:
    import uvloop

    from ..bench.result_file import to_json, writable_path, write_json
    from ..bench.summary import format_summary

    path = None if args.result_filename is None else writable_path(args.result_filename)
    allow_descriptors()
    summary = uvloop.run(_measure(args))
    with suppress(BrokenPipeError):  # as under `| head`
        print(to_json(summary) if args.json else format_summary(summary), flush=True)
    if path:
        write_json(path, summary)
    return 1 if summary.failed else 0


async def _measure(args: argparse.Namespace) -> "Summary":
    from tqdm import tqdm

    from ..bench.client import COMPLETIONS, Client, split_url
    from ..bench.load import Load, send_load
    from ..bench.summary import summarize

    root, endpoint_in_url = split_url(args.url)
    async with Client(root, args.timeout, api_key(None, "OPENAI_API_KEY")) as client:
        load = Load(
            model=await client.choose_model(args.model),
            endpoint=args.endpoint or endpoint_in_url or COMPLETIONS,
            num_prompts=args.num_prompts,
            random_input_len=args.random_input_len,
            random_output_len=args.random_output_len,
            max_concurrency=args.max_concurrency,
            request_rate=args.request_rate,
            ignore_eos=args.ignore_eos,
            seed=random.SystemRandom().getrandbits(32) if args.seed is None else args.seed,
        )
        # disable=None draws the bar only on a terminal.
        with tqdm(total=load.num_prompts, unit="request", leave=False, disable=None) as bar:
            return summarize(root, load, await send_load(client, load, bar.update))


def _count(typed: str) -> int:
    if not (typed.strip().isdecimal() and 1 <= int(typed) <= MAX_COUNT):
        raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(typed)


def _positive(typed: str) -> float:
    try:
        value = float(typed)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{typed!r} is not a finite number above 0")
    return value


def _rate(typed: str) -> float | None:
    return None if typed.strip().lower() == "inf" else _positive(typed)
