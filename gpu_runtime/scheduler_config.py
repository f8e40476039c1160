"""Fills in the `HlSchedulerConfig` with which a device is launched."""

from typing import Any, NamedTuple

import msgspec

from .._native import ffi
from ..kernels.operations import StepProgram
from .capacity import Capacity
from .draft_costs import draft_costs
from .options import EngineOptions
from .token_work import attention_parity, sparsity

UNREADABLE_SECONDS = 2.0
MASK_PATIENCE_SECONDS = 2.0
PRIORITY_PATIENCE_SECONDS = 5.0


class Pace(NamedTuple):
    step_target_seconds: float
    # Below this a step is bound by reading the weights, so a smaller chunk saves little time.
    # It is for a dense model: with experts it takes more tokens to use each weight as often.
    least_chunk_tokens: int
    # What reading a weight adds to a step of a few tokens, in multiply-adds.
    read_time: float = 0


CPU_PACE = Pace(step_target_seconds=0.15, least_chunk_tokens=16, read_time=4)
# An H100 does about 300 multiply-adds in the time that it takes to read one weight.
GPU_PACE = Pace(step_target_seconds=0.05, least_chunk_tokens=256, read_time=128)


def scheduler_config(
    options: EngineOptions, capacity: Capacity, program: StepProgram, vocab_size: int, pace: Pace
) -> Any:
    """All but `name_key`, which is known only once the weights have been read."""
    parity = attention_parity(program)
    pace = pace._replace(least_chunk_tokens=round(pace.least_chunk_tokens * sparsity(program)))
    config = config_for_parity(options, capacity, parity, vocab_size, pace)
    config.speculates = options.speculate == "auto"
    config.step_overhead, config.decode_parity = draft_costs(program, parity, pace.read_time)
    return config


def config_for_parity(
    options: EngineOptions, capacity: Capacity, parity: int, vocab_size: int, pace: Pace
) -> Any:
    """Of a scheduler that does not speculate."""
    patience = PRIORITY_PATIENCE_SECONDS if options.scheduling_policy == "priority" else 0
    return ffi.new(
        "HlSchedulerConfig *",
        {
            "slot": msgspec.structs.asdict(capacity.slot(vocab_size)),
            "heartbeat_timeout_ns": _nanoseconds(options.frontend_timeout),
            "unreadable_timeout_ns": _nanoseconds(UNREADABLE_SECONDS),
            "step_target_ns": _nanoseconds(pace.step_target_seconds),
            "connections": options.max_frontends,
            "seats": capacity.seats,
            "token_budget": capacity.token_budget,
            "logit_budget": capacity.logit_rows,
            "min_chunk": min(pace.least_chunk_tokens, capacity.token_budget),
            "attention_parity": parity,
            "max_length": capacity.max_length,
            "vocab_size": vocab_size,
            "blocks": capacity.blocks,
            "prefix_caching": options.enable_prefix_caching,
            "mask_patience_ns": _nanoseconds(MASK_PATIENCE_SECONDS),
            "pull_timeout_ns": _nanoseconds(options.pull_timeout),
            "most_reserved_blocks": capacity.most_reserved_blocks,
            "priority_patience_ns": _nanoseconds(patience),
        },
    )


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
