"""What a run comes to."""

from collections import Counter

import msgspec
import numpy as np
from numpy.typing import NDArray

from .run import Run
from .workload import Workload


class Percentiles(msgspec.Struct):
    """In milliseconds."""

    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Reuse(msgspec.Struct):
    """Tokens of prompts that were not computed."""

    local: int
    peer: int
    pool: int
    total: int
    unlimited_cache: int


class Figures(msgspec.Struct):
    completed: int
    refused: int
    refusals: dict[str, int]
    preemptions: int
    duration_s: float
    input_tokens: int
    output_tokens: int
    requests_per_s: float
    input_tokens_per_s: float
    output_tokens_per_s: float
    reused_tokens: Reuse
    time_to_first_token_ms: Percentiles | None
    inter_token_gap_ms: Percentiles | None
    request_latency_ms: Percentiles | None


def figures_of(run: Run, workload: Workload) -> Figures:
    indexes = [index for index, outcome in enumerate(run.outcomes) if outcome.ended_at is not None]
    done = [run.outcomes[index] for index in indexes]
    refusals = Counter(outcome.refusal for outcome in run.outcomes if outcome.refusal)
    duration = max(outcome.ended_at or outcome.arrived_at for outcome in run.outcomes)
    per_second = 1 / duration if duration else 0
    input_tokens = sum(outcome.request.prompt_tokens for outcome in done)
    output_tokens = sum(outcome.request.output_tokens for outcome in done)
    reused = sum(outcome.reused_tokens for outcome in done)
    peer, pool = sum(each.peer_tokens for each in done), sum(each.pool_tokens for each in done)
    first_token, gap, whole = map(_percentiles, latencies(run))
    return Figures(
        completed=len(done),
        refused=refusals.total(),
        refusals=dict(refusals.most_common()),
        preemptions=run.preemptions,
        duration_s=duration,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        requests_per_s=len(done) * per_second,
        input_tokens_per_s=input_tokens * per_second,
        output_tokens_per_s=output_tokens * per_second,
        reused_tokens=Reuse(
            reused - peer - pool, peer, pool, reused, workload.reusable_tokens(indexes)
        ),
        time_to_first_token_ms=first_token,
        inter_token_gap_ms=gap,
        request_latency_ms=whole,
    )


def latencies(run: Run) -> list[NDArray[np.float64]]:
    """In seconds: to the first token, between tokens, and to the end."""
    firsts = [each.first_token_at - each.arrived_at for each in run.outcomes if each.first_token_at]
    wholes = [each.ended_at - each.arrived_at for each in run.outcomes if each.ended_at]
    return [np.array(firsts), run.gaps.astype(np.float64), np.array(wholes)]


def _percentiles(seconds: NDArray[np.float64]) -> Percentiles | None:
    ms = 1000 * seconds
    if not ms.size:
        return None
    return Percentiles(float(ms.mean()), *np.percentile(ms, [50, 90, 99, 100]).tolist())
