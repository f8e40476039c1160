"""Measure the latency and throughput of any OpenAI-compatible server."""

import argparse
import math
import random
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import HostlessError
from ..nic.descriptors import allow_descriptors
from .remote import api_key

if TYPE_CHECKING:
    from ..bench.summary import Summary
    from ..bench.traces import Trace

MAX_COUNT = 10_000_000
SHRINK_FACTORS = (1, 2, 4, 8, 16, 32)  # at 32, what a trace shares is still whole KV blocks
RANDOM_DEFAULTS: dict[str, Any] = {
    "num_prompts": 16,
    "random_input_len": 128,
    "random_output_len": 64,
    "request_rate": None,
}
TRACE_DEFAULTS: dict[str, Any] = {"trace_speed": 1.0, "trace_shrink": 1}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`hostless bench suite` reruns the project's own benchmarks."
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
    add("--max-concurrency", type=_count, metavar="N", help="most in flight (default: no limit)")
    add("--trace", metavar="FILE", help="replay a Mooncake or Azure trace, not random prompts")
    add_if_given = partial(add, default=argparse.SUPPRESS)
    for name, meaning in (
        ("num_prompts", "requests to send (default: {}, or a whole trace)"),
        ("random_input_len", "tokens in each prompt (default: {})"),
        ("random_output_len", "tokens to generate for each prompt (default: {})"),
    ):
        text = meaning.format(RANDOM_DEFAULTS[name])
        add_if_given(_flag(name), type=_count, metavar="N", help=text)
    add_if_given(
        "--request-rate",
        type=_rate,
        metavar="R",
        help="Poisson arrivals, R a second on average (default: inf, all at once)",
    )
    add_if_given(
        "--trace-speed", type=_positive, metavar="X", help="replay X times as fast (default: 1)"
    )
    add_if_given(
        "--trace-shrink",
        type=int,
        choices=SHRINK_FACTORS,
        help="make prompts and replies that many times shorter, sharing alike (default: 1)",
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
    summary = uvloop.run(_measure(args, _trace(args)))
    with suppress(BrokenPipeError):  # as under `| head`
        print(to_json(summary) if args.json else format_summary(summary), flush=True)
    if path:
        write_json(path, summary)
    return 1 if summary.failed else 0


def _trace(args: argparse.Namespace) -> "Trace | None":
    given = {name for name in RANDOM_DEFAULTS | TRACE_DEFAULTS if hasattr(args, name)}
    if args.trace is None:
        if stray := given & TRACE_DEFAULTS.keys():
            raise HostlessError(f"{_flag(min(stray))} needs a trace; give --trace FILE too.")
        return None
    if stray := given - TRACE_DEFAULTS.keys() - {"num_prompts"}:
        raise HostlessError(
            f"A trace has its own lengths and times, so {_flag(min(stray))} does not go with it; "
            "use --trace-shrink and --trace-speed."
        )
    from ..bench.traces import read_trace

    return read_trace(args.trace, getattr(args, "num_prompts", None))


async def _measure(args: argparse.Namespace, trace: "Trace | None") -> "Summary":
    from tqdm import tqdm

    from ..bench.client import COMPLETIONS, Client, split_url
    from ..bench.load import Load, Replay, random_arrivals, send_load, traced_arrivals
    from ..bench.summary import summarize

    root, endpoint_in_url = split_url(args.url)
    async with Client(root, args.timeout, api_key(None, "OPENAI_API_KEY")) as client:
        defaults = TRACE_DEFAULTS if trace else RANDOM_DEFAULTS
        settings: dict[str, Any] = {name: getattr(args, name, defaults[name]) for name in defaults}
        settings |= {
            "model": await client.choose_model(args.model),
            "endpoint": args.endpoint or endpoint_in_url or COMPLETIONS,
            "max_concurrency": args.max_concurrency,
            "ignore_eos": args.ignore_eos,
            "seed": random.SystemRandom().getrandbits(32) if args.seed is None else args.seed,
        }
        load: Load | Replay
        if trace:
            name = args.trace.encode(errors="replace").decode()
            load = Replay(trace=name, num_prompts=len(trace.requests), **settings)
            trace = trace.sped_up(load.trace_speed).shrunk(load.trace_shrink)
            arrivals = traced_arrivals(trace, load.seed)
        else:
            load = Load(**settings)
            arrivals = random_arrivals(load)
        # disable=None draws the bar only on a terminal.
        with tqdm(total=load.num_prompts, unit="request", leave=False, disable=None) as bar:
            return summarize(root, load, await send_load(client, load, arrivals, bar.update))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
