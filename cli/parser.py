"""Reads the command line."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from ..errors import HostlessError
from . import (
    bench,
    bench_suite,
    chat,
    doctor,
    down,
    drain,
    engine,
    frontend,
    gpu_check,
    launch,
    logs,
    node,
    pool,
    serve,
    simulate,
    status,
    testbed,
    top,
    tune,
)

COMMANDS = {
    "serve": serve,
    "engine": engine,
    "frontend": frontend,
    "pool": pool,
    "launch": launch,
    "status": status,
    "logs": logs,
    "down": down,
    "drain": drain,
    "chat": chat,
    "top": top,
    "bench": bench,
    "simulate": simulate,
    "doctor": doctor,
    "gpu-check": gpu_check,
    "tune": tune,
    "testbed": testbed,
}
UNLISTED = {"node": node, "bench suite": bench_suite}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        line = HostlessError(message).one_line()
        self.exit(2, f"{self.prog}: {line}; see `{self.prog} --help`.\n")


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"hostless {version('hostless')}")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Its `run` is the subcommand's. A bad command line exits with status 2."""
    parser = Parser(prog="hostless", description="Serve a language model.")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in (COMMANDS | UNLISTED).items():
        listing: dict[str, Any] = {"help": module.__doc__} if name in COMMANDS else {}
        command = commands.add_parser(name, description=module.__doc__, **listing)
        command.set_defaults(run=module.run)
        module.add_arguments(command)

    if (two_words := " ".join(words[:2])) in UNLISTED:
        words = [two_words, *words[2:]]
    flags_end = words.index("--") if "--" in words else len(words)
    args, unknown = parser.parse_known_args(
        [*map(_with_dashes, words[:flags_end]), *words[flags_end:]]
    )
    if unknown:  # so that the message points to the subcommand's help
        commands.choices[args.command].error(f"unrecognized arguments: {_without_keys(unknown)}")
    return args


def _without_keys(words: Sequence[str]) -> str:
    """A mistyped --api-key must not put what follows it in a log."""
    for place, word in enumerate(words):
        flag = word.partition("=")[0]
        if flag.startswith("-") and "key" in flag.lower():
            return " ".join([*words[:place], flag, "..."])
    return " ".join(words)


def _with_dashes(word: str) -> str:
    """vLLM takes --max_model_len for --max-model-len, and scripts rely on it."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else word
