"""Watch a server's engines, queues, cache and token rates."""

import argparse
import os
import sys

from .arguments import seconds
from .remote import add_url, api_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_url(parser)
    text = "time between readings (default: %(default)g)"
    add("--interval", type=seconds(0.05), default=1.0, metavar="SECONDS", help=text)
    add("--once", action="store_true", help="print one plain snapshot, as into a pipe")
    add("--api-key", metavar="KEY", help="for a proxy that guards /metrics")


def run(args: argparse.Namespace) -> int:
    import asyncio

    from ..bench.client import split_url
    from .console.monitor import Monitor

    root = split_url(args.url)[0].removesuffix("/metrics")
    monitor = Monitor(root, api_key(args.api_key), args.interval)
    plain = args.once or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb"
    return asyncio.run(monitor.print_once() if plain else monitor.watch())
