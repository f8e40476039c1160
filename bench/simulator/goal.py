"""Searches for the highest request rate that meets a latency goal."""

import math
from collections.abc import Callable

import msgspec

from .journey import Outcome
from .layout import Layout
from .run import Run, simulate
from .workload import Workload

CLOSE_ENOUGH = 1.03  # between a rate that meets the goal and one that misses it
LONGEST_STRIDE = 16.0
LEAST_REQUESTS_PER_SECOND, MOST_REQUESTS_PER_SECOND = 1e-3, 1e6


class Goal(msgspec.Struct, frozen=True):
    """That `share` of all requests are served, within both times."""

    time_to_first_token_s: float
    time_per_output_token_s: float  # a request's mean, after its first
    share: float

    def is_met_by(self, outcome: Outcome) -> bool:
        first, last = outcome.first_token_at, outcome.ended_at
        return (
            first is not None
            and last is not None
            and first - outcome.arrived_at <= self.time_to_first_token_s
            and last - first <= self.time_per_output_token_s * (outcome.request.output_tokens - 1)
        )

    def misses_allowed(self, requests: int) -> int:
        return math.floor(requests * (1 - self.share) + 1e-9)


class Trial(msgspec.Struct):
    requests_per_s: float
    met: bool
    share: float | None  # of requests within the goal; None if the run was given up as lost


class Search(msgspec.Struct):
    goal: Goal
    highest_requests_per_s: float | None  # None if no rate that was tried met the goal
    trials: list[Trial]  # by rate

    @property
    def lowest_missed(self) -> float | None:
        return next((trial.requests_per_s for trial in self.trials if not trial.met), None)


def search(
    layout: Layout,
    workload: Workload,
    goal: Goal,
    first: Run,
    most_runs: int,
    on_run: Callable[[float], object] = lambda _: None,
    on_end: Callable[[], object] = lambda: None,
) -> Search | None:
    """From the `first` run, at the trace's own rate, it strides up or down and then bisects.

    None for a trace whose requests all come at once.
    """
    if (rate := workload.requests_per_second) is None:
        return None
    trials = [_judge(first, workload, goal, rate)]
    stride = 2.0
    for _ in range(most_runs):
        met = max((trial.requests_per_s for trial in trials if trial.met), default=None)
        missed = min((trial.requests_per_s for trial in trials if not trial.met), default=None)
        if met and missed:
            if missed / met <= CLOSE_ENOUGH:
                break
            tried = math.sqrt(met * missed)
        else:
            tried = trials[-1].requests_per_s * (stride if met else 1 / stride)
            stride = min(stride * 1.5, LONGEST_STRIDE)
        if not LEAST_REQUESTS_PER_SECOND <= tried <= MOST_REQUESTS_PER_SECOND:
            break
        on_run(tried)
        gives_up = _once_lost(goal, workload) if tried > rate else lambda _: False
        run = simulate(layout, workload, tried / rate, gives_up, on_end)
        trials.append(_judge(run, workload, goal, tried))
    highest = max((trial.requests_per_s for trial in trials if trial.met), default=None)
    return Search(goal, highest, sorted(trials, key=lambda trial: trial.requests_per_s))


def _once_lost(goal: Goal, workload: Workload) -> Callable[[Outcome], bool]:
    """It spares an overloaded run its backlog. A near miss is run to its end, for its share."""
    left = 2 * goal.misses_allowed(len(workload.requests))

    def gives_up(outcome: Outcome) -> bool:
        nonlocal left
        left -= not goal.is_met_by(outcome)
        return left < 0

    return gives_up


def _judge(run: Run, workload: Workload, goal: Goal, rate: float) -> Trial:
    requests = len(workload.requests)
    within = sum(map(goal.is_met_by, run.outcomes))
    over = sum(bool(outcome.refusal or outcome.ended_at) for outcome in run.outcomes)
    met = requests - within <= goal.misses_allowed(requests)
    return Trial(rate, met, within / requests if over == requests else None)
