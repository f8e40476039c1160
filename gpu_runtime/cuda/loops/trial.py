"""The child process of a self-test. Its argument is a `Trial`, and it prints an `Outcome`."""

import os
import sys
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from ...._native import ffi
from ....errors import HostlessError
from ....ringbuf.records import BLOCK_TOKENS
from ....ringbuf.slot_shape import SlotShape
from ...engine_memory import EngineMemory
from ...options import DEFAULT_FRONTENDS
from ..driver import CudaError, Gpu
from ..ring_memory import RingMemory
from .bucketing import buckets
from .counting_client import LONGEST_REQUEST, CountingClient
from .graphs import one_block
from .report import LoopFigures
from .running import DeviceFailedError, RunningLoop
from .scheduler_memory import SchedulerMemory
from .self_test import Outcome, Trial
from .start import LoopBuilder

MODEL_THREADS = 32
NEVER_NS = 2**60


def outcome_of(trial: Trial) -> Outcome:
    try:
        gpu = Gpu()
    except HostlessError as error:
        return Outcome(obstacle=str(error))
    try:
        return Outcome(figures=run_trial(gpu, trial))
    except DeviceFailedError as error:
        return Outcome(cause=error.cause)
    except CudaError as error:
        return Outcome(cause=f"{error.function} reported {error.name}")
    except HostlessError as error:
        return Outcome(cause=str(error).partition(";")[0])


def run_trial(gpu: Gpu, trial: Trial) -> LoopFigures:
    """It closes `gpu`. After a failure, the loop may run until the process exits."""
    shape = SlotShape.for_engine(
        seats=trial.streams, logit_rows=trial.streams, max_length=LONGEST_REQUEST
    )
    with ExitStack() as stack:
        memory = stack.enter_context(closing(EngineMemory(shape, DEFAULT_FRONTENDS)))
        loop = start_counting(gpu, trial, memory, counting_config(shape, trial.streams))
        client = stack.enter_context(closing(CountingClient(memory, shape, loop, trial.patience)))
        client.run(trial.steps, trial.streams)
        memory.stop()
        if not loop.wait(trial.patience):
            raise DeviceFailedError(f"it did not stop within {trial.patience:g} s")
        if not loop.has_stopped:
            raise loop.failure()
        loop.close()
        gpu.close()
        return loop.figures()


def start_counting(gpu: Gpu, trial: Trial, memory: EngineMemory, config: Any) -> RunningLoop:
    scheduler = SchedulerMemory(gpu, config)
    builder = LoopBuilder(trial.kind, gpu, scheduler)
    model, step_ns = builder.kernel("count_on"), round(trial.step_seconds * 1e9)
    steps, covered = {}, {True: 0, False: 0}
    for bucket in buckets(config):
        shape = (covered[bucket.decode_only], bucket.tokens, int(bucket.decode_only))
        steps[bucket] = [one_block(model, MODEL_THREADS, scheduler.address, *shape, step_ns)]
        covered[bucket.decode_only] = bucket.tokens
    return builder.start(RingMemory(gpu, memory, None).addresses, steps, trial.patience / 2)


def counting_config(shape: SlotShape, seats: int) -> Any:
    fields = {
        "slot": msgspec.structs.asdict(shape),
        "heartbeat_timeout_ns": NEVER_NS,
        "unreadable_timeout_ns": NEVER_NS,
        "step_target_ns": 10**9,
        "connections": DEFAULT_FRONTENDS,
        "seats": seats,
        "token_budget": 2 * seats,
        "logit_budget": seats,
        "min_chunk": 2,
        "attention_parity": LONGEST_REQUEST,
        "max_length": LONGEST_REQUEST,
        "vocab_size": 2**31,
        "blocks": (seats + 1) * (LONGEST_REQUEST // BLOCK_TOKENS + 1),
        "prefix_caching": True,
    }
    return ffi.new("HlSchedulerConfig *", fields)


if __name__ == "__main__":
    outcome = outcome_of(msgspec.json.decode(sys.argv[1], type=Trial))
    print(msgspec.json.encode(outcome).decode(), flush=True)
    os._exit(0)  # the driver's exit handlers could wait for a loop that hangs
