"""The order of a run: which servers are up, and whose turn it is."""

import asyncio
import math
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ...errors import HostlessError
from ..checkpoint import Checkpoint
from ..servers import AnyServer, Launch, running
from ..turns import rotated
from .launches import HOSTLESS, without_flash_attention
from .report import best_peer
from .workloads import STREAMS, Sample, Workloads

SETTLE_S = 0.3  # lets the last server's threads stop spinning before the next one is timed
MAX_ROUNDS = 20  # more would run out of words for prompts to start with
HEATS = 2  # the rounds that every launch of the peer runs; after them only the best goes on


class Contest(NamedTuple):
    workload: Callable[[Workloads], Awaitable[Sample]]
    measure: str  # that decides which launch of the peer goes on
    peer_slots: int = STREAMS
    peer_share_of_rounds: float = 1


# With fewer slots, the peer has enough context in each for a long prompt.
CONTESTS = {
    "decode": Contest(Workloads.decode, "decode"),
    "prefill": Contest(Workloads.prefill, "prefill"),
    "streams": Contest(Workloads.streams, "streams"),
    "long-decode": Contest(Workloads.long_decode, "long_decode", peer_slots=1),
    "long-prompt": Contest(Workloads.long_prompt, "long_alone", 2, peer_share_of_rounds=1 / 3),
}
NAMES = ("start", *CONTESTS, "idle", "memory")


@dataclass
class Comparison:
    """Loads one server at a time."""

    hostless: Launch
    peers: Callable[[int], Sequence[Launch]]  # the peer's launches, for a number of slots
    checkpoint: Checkpoint
    rounds: int
    guest: AnyServer | None = None  # a peer that someone else started
    bandwidth: Callable[[], float] | None = None  # measures it, in bytes a second
    seed: int = 0
    samples: dict[str, dict[str, list[float]]] = field(init=False)  # by measure, then by server
    guest_faults: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.samples = defaultdict(lambda: defaultdict(list))

    async def run(self, names: Collection[str]) -> None:
        if "start" in names:
            await self._starts()
        if set(names) == {"start"}:
            return
        # One Hostless lives through all the rest, so its memory is taken after every workload.
        async with AsyncExitStack() as stack:
            ours = await self._warmed_up(stack, self.hostless)
            contests = [contest for name, contest in CONTESTS.items() if name in names]
            for _, grouped in groupby(contests, lambda contest: contest.peer_slots):
                group = list(grouped)
                async with AsyncExitStack() as inner:
                    peers = [await self._warmed_up(inner, peer) for peer in self._entered(group[0])]
                    for contest in group:
                        await self._contest(ours, peers, contest)
            if "idle" in names:
                await self._idle(ours)
            if "memory" in names:
                self._record(HOSTLESS, await ours.memory())

    def _entered(self, contest: Contest) -> Sequence[Launch]:
        launches = self.peers(contest.peer_slots)
        if contest.measure != "long_decode":
            return launches
        # Each launch costs a long prefill, so a wait policy that lost at decode stays out.
        if best := best_peer("decode", self.samples.get("decode", {})):
            launches = [launch for launch in launches if launch.name == best]
        return [*launches, *map(without_flash_attention, launches)]

    async def _starts(self) -> None:
        launches = [self.hostless, *self.peers(STREAMS)]
        # Round 0 brings the programs and weights into the page cache, and does not count.
        for round_number in range(self.rounds + 1):
            for launch in rotated(launches, round_number):
                async with running(launch) as server:
                    sample = await Workloads(server, self.checkpoint).start()
                if round_number:
                    self._record(launch.name, sample)

    async def _contest(self, ours: Workloads, peers: list[Workloads], contest: Contest) -> None:
        peer_rounds = math.ceil(self.rounds * contest.peer_share_of_rounds)
        if self.guest:
            peers = [Workloads(self.guest, self.checkpoint)]
        for round_number in range(self.rounds):
            if round_number == HEATS and len(peers) > 1:
                best = best_peer(contest.measure, self.samples[contest.measure])
                peers = [peer for peer in peers if peer.server.name == best]
            for peer in peers:
                peer.follow(ours)
            entrants = [ours, *peers] if round_number < peer_rounds else [ours]
            for entrant in rotated(entrants, round_number):
                await asyncio.sleep(SETTLE_S)
                try:
                    self._record(entrant.server.name, await contest.workload(entrant))
                except HostlessError as error:
                    if entrant.server is not self.guest:
                        raise
                    # Its limits are not ours to set, and it may yet manage the other workloads.
                    self.guest_faults.append(error.one_line())
                    peers = []
            if contest.measure == "decode" and self.bandwidth:
                await asyncio.sleep(SETTLE_S)
                self._record(HOSTLESS, {"bandwidth": self.bandwidth() / 1e9})

    async def _idle(self, ours: Workloads) -> None:
        async with AsyncExitStack() as stack:
            peers = [await self._warmed_up(stack, peer) for peer in self.peers(STREAMS)]
            await asyncio.sleep(SETTLE_S)
            entrants = [ours, *peers]
            samples = await asyncio.gather(*(entrant.idle() for entrant in entrants))
            for entrant, sample in zip(entrants, samples, strict=True):
                self._record(entrant.server.name, sample)

    async def _warmed_up(self, stack: AsyncExitStack, launch: Launch) -> Workloads:
        server = await stack.enter_async_context(running(launch))
        workloads = Workloads(server, self.checkpoint, self.seed)
        await workloads.warm_up()
        return workloads

    def _record(self, server: str, sample: Sample) -> None:
        for measure, value in sample.items():
            self.samples[measure][server].append(value)
        figures = ", ".join(f"{measure} {value:.2f}" for measure, value in sample.items())
        print(f"{server}: {figures}", file=sys.stderr)
