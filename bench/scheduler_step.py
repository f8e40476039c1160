"""Time one step of the scheduler, configured as `hostless serve` would on the CPU."""

import argparse
import subprocess
from pathlib import Path
from statistics import fmean

from .._native import ffi
from ..errors import HostlessError
from ..gpu_runtime.capacity import DEFAULT_KV_BYTES, decide_capacity
from ..gpu_runtime.models.load import load_model
from ..gpu_runtime.options import EngineOptions
from ..gpu_runtime.scheduler_config import CPU_PACE, scheduler_config
from ..ringbuf.records import BLOCK_TOKENS
from .command import Results, add_model, invalid, new_parser, run_benchmark
from .figure import Figure
from .reply import one_line
from .summary import percentile

PROGRAM = Path(__file__).parents[1] / "build/tests/plain/bin/scheduler-step"
BUILD_IT = "build it with `make lint`, in a checkout"
TIMEOUT_S = 300
TARGET_US = 30
CASES = {"full": "every seat taken", "drafting": "a few requests that speculate"}


def require_program(program: Path = PROGRAM) -> None:
    if not program.is_file():
        raise HostlessError(f"there is no program {program.name}; {BUILD_IT}")


def default_config(name: str) -> bytes:
    options, model = EngineOptions(model=name), load_model(name, load_format="dummy")
    layers, heads = model.program.layers, model.program.heads
    capacity = decide_capacity(
        options,
        max_positions=model.max_positions,
        weight_bytes=0,
        block_bytes=BLOCK_TOKENS * layers * heads.kv * heads.width * 4,  # K and V in 16 bits
        memory=16 * DEFAULT_KV_BYTES,
    )
    config = scheduler_config(options, capacity, model.program, model.vocab_size, CPU_PACE)
    return bytes(ffi.buffer(config))


def measure(args: argparse.Namespace) -> Results:
    require_program(program := Path(args.program).absolute())
    config = default_config(args.model)
    try:
        done = subprocess.run([program], input=config, capture_output=True, timeout=TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostlessError(f"cannot run {program} ({error}); {BUILD_IT}") from None
    rows = {name: times for name, *times in map(str.split, done.stdout.decode().splitlines())}
    if done.returncode or rows.keys() != CASES.keys():
        raise invalid(f"the program failed ({one_line(done.stderr.decode())})", BUILD_IT)
    figures = []
    for case, description in CASES.items():
        times = sorted(map(float, rows[case]))
        kinds = {"mean": fmean(times), "p50": percentile(times, 50), "p99": percentile(times, 99)}
        figures += [
            Figure(
                name=f"A step with {description}, {kind}",
                unit="µs",
                ours=[value],
                lower_is_better=True,
                target=TARGET_US if kind == "mean" else None,
                ran_on="real hardware",
            )
            for kind, value in kinds.items()
        ]
    return Results(figures, {"steps": {case: len(times) for case, times in rows.items()}})


if __name__ == "__main__":
    parser = new_parser("scheduler_step", __doc__)
    add_model(parser, "a Hub id or a folder: only its shape is used")
    parser.add_argument("--program", default=str(PROGRAM), help="built from scheduler_step.cpp")
    run_benchmark(measure, parser.parse_args())
