"""Replay a trace against two real CPU engines of one core each, and against their simulation."""

import argparse
import os

from ...errors import HostlessError
from ...gpu_runtime.options import EngineOptions
from ..client import COMPLETIONS
from ..command import Results, add_model, invalid, new_parser, number, run_benchmark, whole
from ..figure import Figure
from ..kv_fabric.deployment import EnginePlan, deployed
from ..load import Replay, send_load, traced_arrivals
from ..result_file import writable_path, write_json
from ..summary import Summary, summarize
from ..traces import Trace, read_trace
from .figures import Figures, figures_of
from .layout import EngineLayout, Layout
from .measure import measure
from .profile import profile_path, read_profile
from .run import simulate
from .workload import Workload

TARGET_PERCENT = 15


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("simulator.accuracy", __doc__)
    add = parser.add_argument
    add("trace", metavar="TRACE", help="a Mooncake or Azure trace")
    add_model(parser)
    add("--profile", metavar="FILE", help="of one thread; measured first if it is not there")
    add("--num-prompts", type=whole(), default=90, metavar="N", help="from the trace's start")
    add("--trace-speed", type=number(0.001), default=1.0, metavar="X", help="of arrivals")
    add("--trace-shrink", type=int, default=16, choices=[2**n for n in range(6)], help="lengths")
    return parser.parse_args()


async def replay(args: argparse.Namespace, trace: Trace) -> Summary:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise HostlessError("each engine needs a core; run it on two or more")
    plans = [EnginePlan("both", core) for core in cores]
    async with deployed(args.model, plans, "cache-aware", seed=0) as deployment:
        load = Replay(
            model=deployment.server.model,
            endpoint=COMPLETIONS,
            num_prompts=len(trace.requests),
            trace=args.trace,
            trace_speed=args.trace_speed,
            trace_shrink=args.trace_shrink,
            max_concurrency=None,
            ignore_eos=True,
            seed=0,
        )
        replies = await send_load(deployment.server.client, load, traced_arrivals(trace, load.seed))
    return summarize("", load, replies)


def compare(real: Summary, simulated: Figures) -> list[Figure]:
    if real.failed or real.output_tokens != simulated.output_tokens:
        raise invalid(f"not every request was served in full ({real.failures})")
    errors = []

    def add(label: str, theirs: float | None, ours: float, *, judged: bool = False) -> None:
        if theirs:
            error = Figure(
                name=f"Error in {label}",
                unit="%",
                ours=[100 * abs(ours / theirs - 1)],
                lower_is_better=True,
                target=TARGET_PERCENT if judged else None,
                ran_on="simulator",
                note=f"{ours:,.1f} simulated, and {theirs:,.1f} on real hardware.",
            )
            errors.append(error)

    add("output tokens/s", real.output_tokens_per_s, simulated.output_tokens_per_s, judged=True)
    for label, field in (
        ("first token", "time_to_first_token_ms"),
        ("inter-token gap", "inter_token_gap_ms"),
        ("whole request", "request_latency_ms"),
    ):
        theirs, ours = getattr(real, field), getattr(simulated, field)
        if theirs and ours:
            add(f"{label} ms, p50", theirs.p50, ours.p50, judged=label == "first token")
            add(f"{label} ms, p99", theirs.p99, ours.p99)
    add("input tokens", real.input_tokens, simulated.input_tokens)
    add("cached tokens", real.cached_tokens, simulated.reused_tokens.total)
    add("seconds in all", real.duration_s, simulated.duration_s)
    return errors


async def main(args: argparse.Namespace) -> Results:
    trace = read_trace(args.trace, args.num_prompts)
    trace = trace.sped_up(args.trace_speed).shrunk(args.trace_shrink)
    options = EngineOptions(model=args.model, device="cpu", threads=1, role="both")
    if args.profile and profile_path(args.profile).exists():
        profile = read_profile(profile_path(args.profile))
    else:
        path = writable_path(args.profile) if args.profile else None
        profile = await measure(options, "shm")
        if path:
            write_json(path, profile)
    layout, workload = (
        Layout(profile=profile, engines=[EngineLayout.of(options, profile)] * 2),
        Workload(trace),
    )
    simulated = figures_of(simulate(layout, workload), workload)
    real = await replay(args, trace)
    return Results(compare(real, simulated), {"real": real, "simulated": simulated})


if __name__ == "__main__":
    run_benchmark(main, parse_arguments())
