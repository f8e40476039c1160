"""Rerun every published figure that this machine can, and draw the plots."""

import argparse
import os
import re
from pathlib import Path

from ..errors import HostlessError
from . import arguments, signals
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        default="bench-results",
        metavar="DIR",
        help="for the results; those of separate runs add up (default: %(default)s)",
    )
    add("--only", metavar="NAME,...", help="the parts to run, such as host,versus/135m")
    add(
        "--time-limit",
        type=arguments.seconds(1),
        metavar="SECONDS",
        help="of each part (default: five times its usual time, and at least 600)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="show the parts and what each lacks, and run none")
    add("--redraw", action="store_true", help="make the table and plots from saved results alone")
    add = parser.add_argument_group("what some parts need").add_argument
    add("--llama-cpp", type=_existing, metavar="DIR", help="holds llama.cpp's programs")
    add("--gguf", type=_existing, metavar="DIR", help="holds its models, such as 135m-f16.gguf")
    add("--copy-peers", type=_existing, metavar="VENV", help="holds NIXL and Mooncake")
    add("--trace", type=_existing, metavar="FILE", help="Mooncake's conversation trace")
    add = parser.add_argument_group("peers by URL").add_argument
    add(
        "--peer",
        action="append",
        default=[],
        metavar="[NAME=]URL",
        help="an OpenAI-compatible server to compare with; may be given again",
    )
    add("--peer-model", metavar="MODEL", help="that they serve (default: SmolLM2-135M-Instruct)")
    add("--serve-flags", default="", metavar="FLAGS", help="for the Hostless that runs beside them")


def run(args: argparse.Namespace) -> int:
    from ..bench.suite.needs import Setup
    from ..bench.suite.parts import catalogue, select
    from ..bench.suite.records import Folder
    from ..bench.suite.session import listing, run_parts, write_report

    setup = Setup(
        llama_cpp=args.llama_cpp,
        gguf=args.gguf,
        copy_peers=args.copy_peers,
        trace=args.trace,
        peers=_peers(args.peer),
        peer_model=args.peer_model or Setup.peer_model,
        serve_flags=args.serve_flags,
    )
    parts = everything = catalogue(setup)
    if args.only is not None:
        parts = select(everything, [name.strip() for name in args.only.split(",")])
    if args.list:
        announce(listing(parts))
        return 0
    output = Path(os.path.expanduser(args.output))
    if args.redraw and not os.path.isdir(output / "results"):
        raise HostlessError(
            f"{output} has no saved results; give --output an earlier run's folder."
        )
    folder = Folder(output)
    signals.interrupt_once()
    try:
        return 0 if args.redraw or run_parts(parts, folder, args.time_limit, announce) else 1
    finally:
        write_report(folder, everything, announce)


def _existing(typed: str) -> Path:
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(typed))):
        raise argparse.ArgumentTypeError(f"there is no {typed!r}")
    return Path(path)


def _peers(typed: list[str]) -> dict[str, str]:
    from ..bench.client import split_url

    peers = {}
    for each in typed:
        named = re.fullmatch(r"([\w.-]{1,64})=(.*)", each)
        root, _ = split_url(named[2] if named else each)
        name = named[1] if named else re.sub(r"[^\w.]+", "-", root.partition("://")[2])[:64]
        if name in peers:
            raise HostlessError(f"Two peers are named {name}; give each as NAME=URL.")
        peers[name] = root
    return peers
