"""Fills in the `HlSchedulerConfig` with which a device is launched."""

from typing import Any, NamedTuple

import msgspec

from .._native import ffi
from ..kernels.operations import Matmul, MixExperts, Operation, Rows, StepProgram
from .capacity import Capacity
from .draft_costs import draft_costs
from .options import EngineOptions

UNREADABLE_SECONDS = 2.0
MASK_PATIENCE_SECONDS = 2.0


class Pace(NamedTuple):
    step_target_seconds: float
    # Below this a step is bound by reading the weights, so a smaller chunk saves little time.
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
    config = config_for_parity(options, capacity, parity, vocab_size, pace)
    config.speculates = options.speculate == "auto"
    config.step_overhead, config.decode_parity = draft_costs(program, parity, pace.read_time)
    return config


def config_for_parity(
    options: EngineOptions, capacity: Capacity, parity: int, vocab_size: int, pace: Pace
) -> Any:
    """Of a scheduler that does not speculate."""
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
        },
    )


def attention_parity(program: StepProgram) -> int:
    """A token's multiply-adds in the matmuls, over those for each position that it attends to."""
    matmuls = sum(map(_multiply_adds, program.operations))
    return max(1, matmuls // (2 * program.layers * program.heads.query * program.heads.width))


def _multiply_adds(operation: Operation) -> int:
    """Those that every token costs."""
    match operation:
        case Matmul(weight=weight) if operation.input.rows is Rows.TOKENS:
            return weight.expert_rows * weight.inputs
        case MixExperts(gate_up=gate_up, down=down) if operation.input.rows is Rows.TOKENS:
            return operation.chosen * sum(m.expert_rows * m.inputs for m in (gate_up, down))
    return 0


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
