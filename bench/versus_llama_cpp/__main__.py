"""Measure Hostless and llama.cpp over HTTP, on the same cores and in one run."""

import argparse
import asyncio
import os
import sys
from functools import partial

import uvloop

from ...errors import HostlessError
from ..checkpoint import read_checkpoint
from ..result_file import writable_path, write_json
from ..servers import until_signalled
from .comparison import MAX_ROUNDS, NAMES, Comparison
from .launches import hostless_launch, peer_launches
from .report import compare, format_rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    add = parser.add_argument
    add("--llama-server", required=True, metavar="PATH", help="built for this machine")
    add("--gguf", required=True, metavar="FILE", help="the same model, in 16 bits")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    cores = len(os.sched_getaffinity(0))
    add("--threads", type=int, default=cores, metavar="N", help="default: %(default)s")
    add("--rounds", type=int, default=5, metavar="N", help="default: %(default)s")
    add("--only", default=",".join(NAMES), metavar="NAME,...", help="default: %(default)s")
    add("--json", metavar="FILE", help="also write every sample to FILE")
    args = parser.parse_args()
    args.only = [name.strip() for name in args.only.split(",")]
    if unknown := [name for name in args.only if name not in NAMES]:
        parser.error(f"--only has no {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if not 1 <= args.rounds <= MAX_ROUNDS:
        parser.error(f"--rounds must be from 1 to {MAX_ROUNDS}")
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    return args


def run(args: argparse.Namespace) -> None:
    program, gguf = os.path.expanduser(args.llama_server), os.path.expanduser(args.gguf)
    if not os.path.isfile(gguf):
        raise HostlessError(f"there is no file {gguf!r}; give --gguf the model converted to GGUF")
    path = None if args.json is None else writable_path(args.json)
    comparison = Comparison(
        hostless_launch(args.model, args.threads),
        partial(peer_launches, program, gguf, args.threads),
        read_checkpoint(args.model),
        args.rounds,
    )
    rows = compare(uvloop.run(until_signalled(comparison.run(args.only))))
    print(format_rows(rows), flush=True)
    if path:
        settings = {"model": args.model, "threads": args.threads, "rounds": args.rounds}
        write_json(path, settings | {"measures": rows})


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except HostlessError as error:
        sys.exit(f"error: {error}")
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("interrupted")
