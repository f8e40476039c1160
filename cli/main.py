"""Finds the subcommand, and turns what goes wrong into one line and an exit status."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from ..errors import HostlessError
from . import bench, engine, frontend, serve

COMMANDS = {"serve": serve, "engine": engine, "frontend": frontend, "bench": bench}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`.\n")


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"hostless {version('hostless')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    args = _parser().parse_args([_with_dashes(word) for word in words])
    _log_to_stderr()
    try:
        status: int = COMMANDS[args.command].run(args)
    except HostlessError as error:
        print(f"hostless: {error.one_line()}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _parser() -> Parser:
    parser = Parser(prog="hostless", description="Serve a language model.")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _with_dashes(word: str) -> str:
    """vLLM takes --max_model_len for --max-model-len, and scripts rely on it."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else word


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("hostless").setLevel(logging.INFO)
