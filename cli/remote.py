"""The arguments of the commands that talk to a running server."""

import argparse
import os

from ..errors import HostlessError

DEFAULT_URL = "http://127.0.0.1:8000"


def add_url(parser: argparse.ArgumentParser) -> None:
    text = "the server (default: %(default)s)"
    parser.add_argument("url", nargs="?", default=DEFAULT_URL, metavar="URL", help=text)


def api_key(typed: str | None, *variables: str) -> str:
    """The flag's value, or else that of the first variable that has one."""
    given = [("--api-key", typed)] if typed is not None else []
    given += [(name, value) for name in variables if (value := os.environ.get(name, "").strip())]
    source, key = given[0] if given else ("", "")
    if not (key := key.strip()).isprintable():
        raise HostlessError(f"{source} holds a control character; set it to the key alone")
    return key
