"""Measure a stream while the engine's host process is idle, starved of CPU, or frozen."""

import argparse
import os

from ...gpu_runtime.machine import usable_cores
from ..checkpoint import read_checkpoint
from ..command import Results, add_model, new_parser, run_benchmark, whole
from ..figure import ran_on
from ..servers import engine_and_frontend, running
from ..versus_llama_cpp.launches import peer_launches
from ..versus_llama_cpp.subject import check_gguf, read_subject
from .report import HOST_LOOP, LLAMA_CPP, figures
from .streams import Streamer, Streams
from .treatments import Host, split_cores


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("starved_host", __doc__)
    add_model(parser)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu", help="cuda's peer is --loop host")
    add("--llama-server", metavar="PATH", help="the CPU device's peer")
    add("--gguf", metavar="FILE", help="the same model, in f16")
    add("--tokens", type=whole(2), default=64, metavar="N", help="of each stream")
    add("--rounds", type=whole(), default=5, metavar="N", help="streams in each state")
    args = parser.parse_args()
    if bool(args.llama_server) != bool(args.gguf) or (args.gguf and args.device != "cpu"):
        parser.error("--llama-server and --gguf go together, and with --device cpu")
    return args


async def measure(args: argparse.Namespace) -> Results:
    checkpoint = read_checkpoint(args.model)
    if args.gguf:
        check_gguf(os.path.expanduser(args.gguf), read_subject(args.model, "none"), "none")
    host_cpus, other_cpus = split_cores()
    os.sched_setaffinity(0, other_cpus)  # which all that we start inherits

    async def hostless(*flags: str, is_peer: bool) -> Streams:
        async with engine_and_frontend(args.model, f"--device={args.device}", *flags) as served:
            (host := Host(served.host.pid, host_cpus)).confine()
            streamer = Streamer(served.frontend, checkpoint, args.tokens)
            return await streamer.measure(host, args.rounds, is_peer=is_peer)

    async def llama_cpp() -> Streams:
        program, gguf = map(os.path.expanduser, (args.llama_server, args.gguf))
        async with running(peer_launches(program, gguf, usable_cores(), slots=1)[0]) as server:
            streamer = Streamer(server, checkpoint, args.tokens)
            return await streamer.measure(Host(server.pid, host_cpus), args.rounds, is_peer=True)

    # One after the other, since two engines would share a GPU. Each is held against itself.
    ours = await hostless(is_peer=False)
    peer: Streams | None
    if args.device == "cuda":
        peer_name, peer = HOST_LOOP, await hostless("--loop=host", is_peer=True)
    else:
        peer_name, peer = LLAMA_CPP, await llama_cpp() if args.gguf else None
    problems = [
        f"a stream did not finish with the host {state}"
        for state, streams in ours.items()
        if not all(stream.whole for stream in streams)
    ]
    details = {"host_cpus": sorted(host_cpus), "other_cpus": sorted(other_cpus)}
    found = figures(ours, peer, peer_name, ran_on(args.device))
    return Results(found, {**details, "ours": ours, "peer": peer}, problems)


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
