"""What each `python -m hostless.bench.X` has in common: its flags, its report and its exit."""

import argparse
import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import uvloop

from ..errors import HostlessError
from .figure import Figure, format_figures
from .result_file import writable_path, write_json

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MOST = 2**31 - 1


@dataclass
class Results:
    figures: list[Figure] = field(default_factory=list)
    details: Mapping[str, object] = field(default_factory=dict)  # more keys for the JSON
    problems: Sequence[str] = ()  # faults of the product, which make the exit status 1


Measure = Callable[[argparse.Namespace], Results | Coroutine[Any, Any, Results]]


def new_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m hostless.bench.{module}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--json", metavar="FILE", help="also write every sample to FILE")
    return parser


def whole(least: int = 1, most: int = MOST) -> Callable[[str], int]:
    """The type of a flag that takes a whole number."""

    def parse(typed: str) -> int:
        if not (typed.strip().isdecimal() and least <= int(typed) <= most):
            span = f"from {least} up" if most == MOST else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number {span}")
        return int(typed)

    return parse


def number(least: float) -> Callable[[str], float]:
    def parse(typed: str) -> float:
        with suppress(ValueError):
            if least <= float(typed) <= MOST:
                return float(typed)
        raise argparse.ArgumentTypeError(f"{typed!r} is not a number from {least:g} up")

    return parse


def add_model(parser: argparse.ArgumentParser, meaning: str = "a Hub id or a folder") -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL, help=meaning)


def add_only(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    """`--only`, with commas or spaces between the names."""

    class Only(argparse.Action):
        def __call__(self, _: object, args: object, typed: Any, flag: object = None) -> None:
            chosen = [name.strip() for name in ",".join(typed).split(",")]
            if unknown := [name for name in chosen if name not in names]:
                parser.error(f"--only has no {unknown[0]!r}; choose from {', '.join(names)}")
            setattr(args, self.dest, chosen)

    parser.add_argument(
        "--only", nargs="+", action=Only, default=list(names), metavar="NAME", help="what to run"
    )


def invalid(what: str, remedy: str = "run it again on idle cores") -> HostlessError:
    """For a run that did not measure what it claims."""
    return HostlessError(f"{what}, so the figures would be wrong; {remedy}")


def run_benchmark(measure: Measure, args: argparse.Namespace) -> NoReturn:
    """Prints and saves the results, or one line on why there are none. `measure` may be async."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        path = None if args.json is None else writable_path(args.json)
        started = measure(args)
        results = started if isinstance(started, Results) else uvloop.run(_cancellable(started))
        if results.figures:
            with suppress(BrokenPipeError):  # as under `| head`
                print(format_figures(results.figures), flush=True)
        if path:
            write_json(
                path, {"settings": vars(args), "figures": results.figures, **results.details}
            )
    except HostlessError as error:
        sys.exit(f"error: {error.one_line()}")
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("interrupted")
    sys.exit(f"error: {'; '.join(results.problems)}" if results.problems else 0)


async def _cancellable(run: Coroutine[Any, Any, Results]) -> Results:
    """A signal cancels the run, which ends the servers on its way out."""
    task = asyncio.create_task(run)
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await task
