"""Check the CUDA device on this machine's GPU, and measure it against its targets."""

import argparse

from . import arguments, signals
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        default="gpu-check.json",
        metavar="FILE",
        help="where the JSON report goes (default: %(default)s)",
    )
    parser.add_argument(
        "--only",
        metavar="NAME,...",
        help="the probes to run, by parts of their names, such as kernels,llama-3-8b/graph",
    )
    parser.add_argument("--skip-speed", action="store_true", help="check correctness alone")
    parser.add_argument(
        "--steps",
        type=arguments.count(1, 10**9),
        default=10**6,
        metavar="N",
        help="how many steps a loop must make in a row (default: %(default)s)",
    )
    parser.add_argument(
        "--probe-timeout",
        type=arguments.seconds(1),
        default=180,
        metavar="SECONDS",
        help="the time limit of each probe (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from ..bench.gpu_check.catalogue import correctness_probes, select, speed_probes
    from ..bench.gpu_check.check import check
    from ..bench.gpu_check.speed.shapes import WORKLOADS
    from ..bench.result_file import writable_path

    output, probes = writable_path(args.output), list(correctness_probes(args.steps))
    if not args.skip_speed:
        probes += speed_probes(WORKLOADS)
    if args.only is not None:
        probes = select(probes, [name.strip() for name in args.only.split(",")])
    signals.interrupt_once()
    return 0 if check(probes, args.probe_timeout, output, announce) else 1
