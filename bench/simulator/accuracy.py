"""Replay a trace against two real CPU engines of one core each, and against their simulation."""

import argparse
import os

from ...errors import HostlessError
from ...gpu_runtime.options import EngineOptions
from ..client import COMPLETIONS
from ..kv_fabric.deployment import EnginePlan, deployed, invalid
from ..load import Replay, send_load, traced_arrivals
from ..result_file import writable_path, write_json
from ..servers import run_and_exit
from ..summary import Summary, summarize
from ..table import format_table
from ..traces import Trace, read_trace
from .figures import Figures, figures_of
from .layout import EngineLayout, Layout
from .measure import measure
from .profile import profile_path, read_profile
from .run import simulate
from .workload import Workload

TARGET = 0.15


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"python -m {__spec__.name}",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("trace", metavar="TRACE", help="a Mooncake or Azure trace")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    add("--profile", metavar="FILE", help="of one thread; measured first if it is not there")
    add("--num-prompts", type=int, default=90, metavar="N", help="from the trace's start")
    add("--trace-speed", type=float, default=1.0, metavar="X", help="of arrivals")
    add("--trace-shrink", type=int, default=16, choices=[2**n for n in range(6)], help="lengths")
    args = parser.parse_args()
    if not (args.num_prompts > 0 and args.trace_speed > 0):
        parser.error("--num-prompts and --trace-speed must be above 0")
    return args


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


def compare(real: Summary, simulated: Figures) -> str:
    if real.failed or real.output_tokens != simulated.output_tokens:
        raise invalid(f"not every request was served in full ({real.failures})")
    rows = [["", "Real", "Simulated", "Difference", "Target"]]

    def add(label: str, theirs: float | None, ours: float, *, judged: bool = False) -> None:
        if theirs:
            verdict = f"{TARGET:.0%}: {'met' if abs(ours / theirs - 1) <= TARGET else 'missed'}"
            cells = [f"{theirs:,.1f}", f"{ours:,.1f}", f"{ours / theirs - 1:+.1%}"]
            rows.append([label, *cells, verdict if judged else ""])

    add("Output tokens/s", real.output_tokens_per_s, simulated.output_tokens_per_s, judged=True)
    for label, field in (
        ("First token", "time_to_first_token_ms"),
        ("Inter-token gap", "inter_token_gap_ms"),
        ("Whole request", "request_latency_ms"),
    ):
        theirs, ours = getattr(real, field), getattr(simulated, field)
        if theirs and ours:
            add(f"{label}, p50 (ms)", theirs.p50, ours.p50, judged=label == "First token")
            add(f"{label}, p99 (ms)", theirs.p99, ours.p99)
    add("Input tokens", real.input_tokens, simulated.input_tokens)
    add("  from a cache", real.cached_tokens, simulated.reused_tokens.total)
    add("Seconds", real.duration_s, simulated.duration_s)
    return format_table(rows)


async def main(args: argparse.Namespace) -> None:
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
    print(compare(await replay(args, trace), simulated))
    print(f"\nThe {len(trace.requests)} requests came within {trace.requests[-1].seconds:.1f} s.")


if __name__ == "__main__":
    run_and_exit(main(parse_arguments()))
