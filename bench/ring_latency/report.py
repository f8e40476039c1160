"""The figures: two percentiles of each case."""

from collections.abc import Sequence

from ..figure import Figure
from ..summary import percentile
from .measure import Case

TARGET_RATIO = 2.0


def figures(cases: Sequence[Case]) -> list[Figure]:
    return [
        Figure(
            name=f"Request to first event, {case.state}, {case.prompt_tokens} tokens, p{percent}",
            unit="µs",
            ours=[percentile(sorted(case.ring_us), percent)],
            peer=[percentile(sorted(case.zmq_us), percent)],
            peer_name="ZeroMQ",
            lower_is_better=True,
            target_ratio=TARGET_RATIO if (case.state, percent) == ("warm", 50) else None,
            ran_on="real hardware",
        )
        for case in cases
        for percent in (50, 99)
    ]
