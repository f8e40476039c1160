"""Measure Hostless and llama.cpp, or a peer at a URL, over HTTP and in one run."""

import argparse
import os
import random
import shlex
from contextlib import AsyncExitStack

from ...gpu_runtime.machine import usable_cores
from ..checkpoint import read_checkpoint
from ..command import Results, add_model, add_only, new_parser, run_benchmark, whole
from ..figure import ran_on
from ..servers import Launch, attached, serve_launch
from .bandwidth import MemoryReader
from .comparison import MAX_ROUNDS, NAMES, Comparison
from .launches import HOSTLESS, peer_launches
from .report import figures
from .subject import GGUF_FORMATS, check_gguf, read_subject


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("versus_llama_cpp", __doc__)
    add = parser.add_argument
    peer = parser.add_mutually_exclusive_group().add_argument
    peer("--llama-server", metavar="PATH", help="built for this machine")
    peer("--peer", metavar="URL", help="any OpenAI-compatible server of the same model")
    add("--gguf", metavar="FILE", help="the same model: in f16, or in q8_0 against int8")
    add_model(parser)
    add("--quantization", choices=GGUF_FORMATS, default="none", help="of Hostless")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="of Hostless")
    add("--serve-flags", type=shlex.split, default=[], metavar="FLAGS", help="more for Hostless")
    add("--threads", type=whole(), default=usable_cores(), metavar="N", help="of each server")
    add("--rounds", type=whole(1, MAX_ROUNDS), default=5, metavar="N", help="of each workload")
    add_only(parser, NAMES)
    args = parser.parse_args()
    if bool(args.llama_server) != bool(args.gguf):
        parser.error("--llama-server and --gguf go together")
    return args


async def measure(args: argparse.Namespace) -> Results:
    checkpoint, subject = read_checkpoint(args.model), read_subject(args.model, args.quantization)
    if args.gguf:
        check_gguf(os.path.expanduser(args.gguf), subject, args.quantization)

    def peers(slots: int) -> list[Launch]:
        if not args.gguf:
            return []
        program, gguf = map(os.path.expanduser, (args.llama_server, args.gguf))
        return peer_launches(program, gguf, args.threads, slots)

    on_cpu = args.device == "cpu"
    flags = ["--device", args.device, "--quantization", args.quantization]
    flags += [*(["--threads", str(args.threads)] if on_cpu else []), *args.serve_flags]
    ours = serve_launch(args.model, *flags, name=HOSTLESS)
    comparison = Comparison(ours, peers, checkpoint, args.rounds)
    if on_cpu and "decode" in args.only:
        comparison.bandwidth = MemoryReader(args.threads).bytes_per_second
    async with AsyncExitStack() as stack:
        if args.peer:
            comparison.guest = await stack.enter_async_context(attached(args.peer))
            comparison.seed = random.SystemRandom().getrandbits(32)  # its cache outlives a run
        await comparison.run(args.only)
    judged = on_cpu and not args.peer
    found = figures(comparison.samples, subject, ran_on(args.device), judged=judged)
    return Results(found, {"samples": comparison.samples}, comparison.guest_faults)


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
