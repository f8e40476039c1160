"""The order of a run: which servers are up, and whose turn it is."""

import asyncio
import math
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple, TypeVar

from ..checkpoint import Checkpoint
from ..servers import Launch, running
from .report import Samples
from .workloads import STREAMS, Sample, Workloads

Item = TypeVar("Item")

SETTLE_S = 0.3  # lets the last server's threads stop spinning before the next one is timed
MAX_ROUNDS = 20  # more would run out of words for prompts to start with


class Contest(NamedTuple):
    workload: Callable[[Workloads], Awaitable[Sample]]
    peer_slots: int = STREAMS
    peer_share_of_rounds: float = 1


CONTESTS = {
    "decode": Contest(Workloads.decode),
    "prefill": Contest(Workloads.prefill),
    "streams": Contest(Workloads.streams),
    # Two slots leave the peer enough context in each. It takes minutes over this workload.
    "long-prompt": Contest(Workloads.long_prompt, peer_slots=2, peer_share_of_rounds=1 / 3),
}
NAMES = ("start", *CONTESTS, "idle", "memory")


class Comparison:
    """Loads one server at a time. `peers` gives their launches for a number of slots."""

    def __init__(
        self,
        hostless: Launch,
        peers: Callable[[int], Sequence[Launch]],
        checkpoint: Checkpoint,
        rounds: int,
    ) -> None:
        self._hostless = hostless
        self._peers = peers
        self._checkpoint = checkpoint
        self._rounds = rounds
        self._samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    async def run(self, names: Collection[str]) -> Samples:
        if "start" in names:
            await self._starts()
        if set(names) == {"start"}:
            return self._samples
        # One Hostless lives through all the rest, so its memory is taken after every workload.
        async with AsyncExitStack() as stack:
            ours = await self._warmed_up(stack, self._hostless)
            for name, contest in CONTESTS.items():
                if name in names:
                    await self._contest(ours, contest)
            if "idle" in names:
                await self._idle(ours)
            if "memory" in names:
                self._record(ours, await ours.memory())
        return self._samples

    async def _starts(self) -> None:
        launches = [self._hostless, *self._peers(STREAMS)]
        # Round 0 brings the programs and weights into the page cache, and does not count.
        for round_number in range(self._rounds + 1):
            for launch in _rotated(launches, round_number):
                async with running(launch) as server:
                    workloads = Workloads(server, self._checkpoint)
                    sample = await workloads.start()
                if round_number:
                    self._record(workloads, sample)

    async def _contest(self, ours: Workloads, contest: Contest) -> None:
        peer_rounds = math.ceil(self._rounds * contest.peer_share_of_rounds)
        async with AsyncExitStack() as stack:
            peers = [await self._warmed_up(stack, peer) for peer in self._peers(contest.peer_slots)]
            for round_number in range(self._rounds):
                for peer in peers:
                    peer.follow(ours)
                entrants = [ours, *peers] if round_number < peer_rounds else [ours]
                for entrant in _rotated(entrants, round_number):
                    await asyncio.sleep(SETTLE_S)
                    self._record(entrant, await contest.workload(entrant))

    async def _idle(self, ours: Workloads) -> None:
        async with AsyncExitStack() as stack:
            peers = [await self._warmed_up(stack, peer) for peer in self._peers(STREAMS)]
            await asyncio.sleep(SETTLE_S)
            entrants = [ours, *peers]
            samples = await asyncio.gather(*(entrant.idle() for entrant in entrants))
            for entrant, sample in zip(entrants, samples, strict=True):
                self._record(entrant, sample)

    async def _warmed_up(self, stack: AsyncExitStack, launch: Launch) -> Workloads:
        workloads = Workloads(await stack.enter_async_context(running(launch)), self._checkpoint)
        await workloads.warm_up()
        return workloads

    def _record(self, workloads: Workloads, sample: Sample) -> None:
        for measure, value in sample.items():
            self._samples[measure][workloads.server.name].append(value)
        figures = ", ".join(f"{measure} {value:.2f}" for measure, value in sample.items())
        print(f"{workloads.server.name}: {figures}", file=sys.stderr)


def _rotated(items: Sequence[Item], steps: int) -> list[Item]:
    """Each server goes first in turn, so that a drift in the machine's speed favours none."""
    cut = steps % len(items)
    return [*items[cut:], *items[:cut]]
