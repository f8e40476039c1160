"""Predict how a cluster would serve a trace: its real scheduler and router on a virtual clock."""

import argparse
import logging
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ..errors import HostlessError
from . import arguments
from .bench import MAX_COUNT, SHRINK_FACTORS

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MOST_SEARCH_RUNS = 32
LEAST_SPEED, MOST_SPEED = 0.001, 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the cluster file")
    add("--trace", required=True, metavar="FILE", help="a Mooncake or Azure trace")
    add(
        "--profile",
        metavar="FILE",
        help="of step and link costs: a file, which is measured here and saved if it is not "
        "there, or the shipped h100-llama-3-8b (default: measured here once, and cached)",
    )
    add(
        "--num-prompts",
        type=arguments.count(1, MAX_COUNT),
        metavar="N",
        help="requests from the trace's start (default: all)",
    )
    add(
        "--trace-speed",
        type=_speed,
        default=1.0,
        metavar="X",
        help="replay X times as fast (default: 1)",
    )
    add(
        "--trace-shrink",
        type=int,
        default=1,
        choices=SHRINK_FACTORS,
        help="make prompts and replies that many times shorter, sharing alike (default: 1)",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--result-filename", metavar="FILE", help="also write the JSON to FILE")
    add("--plot", metavar="FILE", help=f"also draw it, as {_suffixes()}; needs hostless[plots]")
    add = parser.add_argument_group("latency goal").add_argument
    for flag, default, meaning in (
        ("--goal-ttft", 5.0, "to a request's first token"),
        ("--goal-tpot", 0.2, "for each of its other tokens, on average"),
    ):
        text = f"{meaning} (default: %(default)g)"
        add(flag, type=arguments.seconds(1e-6), default=default, metavar="SECONDS", help=text)
    add(
        "--goal-share",
        type=arguments.share,
        default=0.9,
        metavar="SHARE",
        help="of all requests, that must keep to both (default: %(default)g)",
    )
    add(
        "--search-runs",
        type=arguments.count(0, MOST_SEARCH_RUNS),
        default=8,
        metavar="N",
        help="at most, to find the highest rate that meets it; 0: none (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..bench.result_file import to_json, writable_path, write_json
    from ..bench.simulator.figures import figures_of
    from ..bench.simulator.goal import Goal, search
    from ..bench.simulator.layout import lay_out
    from ..bench.simulator.profile_source import profile_for
    from ..bench.simulator.report import Report, describe, format_report
    from ..bench.simulator.run import simulate
    from ..bench.simulator.workload import Workload
    from ..bench.traces import read_trace
    from .cluster_file import load

    json_path = None if args.result_filename is None else writable_path(args.result_filename)
    plot_path = None if args.plot is None else _plottable(writable_path(args.plot))
    spec, trace = load(args.file), read_trace(args.trace, args.num_prompts)
    layout = lay_out(spec, profile_for(spec, args.profile))
    workload = Workload(trace.sped_up(args.trace_speed).shrunk(args.trace_shrink))
    goal = Goal(args.goal_ttft, args.goal_tpot, args.goal_share)
    # disable=None draws the bar only on a terminal.
    with tqdm(total=len(trace.requests), unit="request", leave=False, disable=None) as bar:

        def on_run(rate: float) -> None:
            bar.set_description(f"At {rate:.3g} requests/s", refresh=False)
            bar.reset()

        first = simulate(layout, workload, on_end=bar.update)
        found = search(layout, workload, goal, first, args.search_runs, on_run, bar.update)
    notes = list(layout.notes)
    if workload.requests_per_second is None:
        notes.append("All requests come at once, so there is no rate to search for.")
    report = Report(
        cluster=describe(layout),
        trace=args.trace.encode(errors="replace").decode(),
        trace_speed=args.trace_speed,
        trace_shrink=args.trace_shrink,
        offered_requests_per_s=workload.requests_per_second,
        notes=notes,
        figures=figures_of(first, workload),
        search=found,
        profile=layout.profile,
    )
    with suppress(BrokenPipeError):  # as under `| head`
        print(to_json(report) if args.json else format_report(report), flush=True)
    if json_path:
        write_json(json_path, report)
    if plot_path:
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        from ..bench.simulator import plot

        plot.save(plot.draw(report, first), plot_path)
    return 0


def _plottable(path: Path) -> Path:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise HostlessError(f"--plot {path} is of no known format; end it in {_suffixes()}.")
    if find_spec("matplotlib") is None:
        raise HostlessError("--plot needs matplotlib; `pip install 'hostless[plots]'` brings it.")
    return path


def _suffixes() -> str:
    return f"{', '.join(PLOT_SUFFIXES[:-1])} or {PLOT_SUFFIXES[-1]}"


def _speed(text: str) -> float:
    with suppress(ValueError):
        if LEAST_SPEED <= float(text) <= MOST_SPEED:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is no number from {LEAST_SPEED} to {MOST_SPEED}")
