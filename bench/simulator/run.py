"""One run of a workload through a cluster."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...errors import HostlessError
from .frontend import Frontend
from .journey import Journey, Outcome
from .layout import Layout
from .workload import Workload
from .world import World

TOO_LONG = "longer than any engine's context or KV cache"
QUEUE_FULL = "the queue was full"
LONGEST_SECONDS = 100 * 365 * 86400


@dataclass(frozen=True)
class Run:
    outcomes: list[Outcome]  # of the trace's requests, in order, as far as they came
    gaps: NDArray[np.float32]
    preemptions: int


def simulate(
    layout: Layout,
    workload: Workload,
    speed: float = 1.0,
    gives_up: Callable[[Outcome], bool] = lambda _: False,
    on_end: Callable[[], object] = lambda: None,
) -> Run:
    """Requests come `speed` times as fast. Both functions hear of each that is over."""
    if workload.requests[-1].seconds / speed > LONGEST_SECONDS:
        raise HostlessError("The trace lasts over a century; check its timestamps and their unit.")
    with closing(World(layout)) as world:
        frontend = Frontend(layout, world)
        traffic = _Traffic(frontend, workload, layout.most_queued, gives_up, on_end)
        for index, request in enumerate(workload.requests):
            world.call_at(request.seconds / speed, partial(traffic.arrive, index))
        while traffic.left:
            for news in world.advance():
                frontend.hear(news)
        engines = range(len(layout.engines))
        preemptions = sum(world.look(engine).status.preemptions for engine in engines)
        return Run(traffic.outcomes, world.gaps(), preemptions)


class _Traffic:
    def __init__(
        self,
        frontend: Frontend,
        workload: Workload,
        most_queued: int | None,
        gives_up: Callable[[Outcome], bool],
        on_end: Callable[[], object],
    ) -> None:
        self.outcomes: list[Outcome] = []
        self.left = len(workload.requests)
        self._frontend, self._workload = frontend, workload
        self._most_queued, self._queued = most_queued, 0
        self._gives_up, self._on_end = gives_up, on_end

    def arrive(self, index: int) -> None:
        frontend, request = self._frontend, self._workload.requests[index]
        outcome = Outcome(request, frontend.world.now)
        self.outcomes.append(outcome)
        usable = frontend.usable(request.prompt_tokens, request.output_tokens)
        if usable and self._queued != self._most_queued:
            self._queued += 1
            Journey(frontend, outcome, self._workload.names[index], usable, self._on_change)
        else:
            fits = frontend.fits(request.prompt_tokens + request.output_tokens)
            outcome.refusal = QUEUE_FULL if fits else TOO_LONG
            self._end(outcome)

    def _on_change(self, outcome: Outcome) -> None:
        if outcome.ended_at is None:
            self._queued -= 1
        else:
            self._end(outcome)

    def _end(self, outcome: Outcome) -> None:
        self._on_end()
        if self.left:
            self.left = 0 if self._gives_up(outcome) else self.left - 1
