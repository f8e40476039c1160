"""When a prompt's first token would come on each engine, and from where each would pull."""

from typing import Any, NamedTuple

import numpy as np

from ...kvfabric.block_names import NAME_BYTES
from ...ringbuf.records import BLOCK_TOKENS, KvSource
from .expected import Expected, Making
from .nodes import Nodes
from .route import reusable_blocks
from .vectors import Flags, Integers, Reals

PULL_SECONDS = 0.003  # what any pull takes, beside its bytes
FETCH_SECONDS = 0.002
# A copy leaves the device to other requests, so it is preferred unless it is this much slower.
PULL_CREDIT_SECONDS = 0.05
PULL_CREDIT_SHARE = 0.1
# A request follows another only if that one starts this soon, well within a pull's time limit.
LONGEST_FOLLOWED_WAIT_SECONDS = 0.5
MOST_SOURCES_TRIED = 4  # of each kind, for the engines that cannot reach a better one
CROWDED_SECONDS = 1.0  # a guess at the wait for blocks that other requests hold
NEVER_SECONDS = 1e6


class Supply(NamedTuple):
    index: int
    blocks: int
    fetch_seconds: float = 0.0
    ready_in: float | None = None  # if the node has yet to compute them


class Forecast:
    def __init__(
        self, nodes: Nodes, expected: Expected, names: bytes, tokens: int, engines: Integers
    ) -> None:
        """`names` are those that may be read from a cache."""
        self._nodes = nodes
        self._engines = engines
        self._tokens = tokens
        self._names = names[: reusable_blocks(tokens) * NAME_BYTES]
        self._work_seconds = _work_seconds(nodes)
        self.queue_seconds = np.maximum(nodes.queued_work * self._work_seconds, nodes.step_seconds)
        self.known = nodes.in_engines.depths(self._names, len(nodes))  # held, or soon to be
        self._supplies = self._deepest(self.known)
        makers = expected.makers(self._names, int(self.known.max()))
        for making, blocks in makers:
            self._expect(making, blocks)
        self._add_pools()

        self.covered = self.known.copy()  # by the cache and the pull
        self._chosen = np.full(len(nodes), -1)
        self.seconds = self.queue_seconds + self._compute_seconds(self.known)
        if self._supplies:
            self._weigh_supplies()
        self._add_waits_for_blocks()

    def supply(self, engine: int) -> Supply | None:
        chosen = self._chosen[engine]
        return None if chosen < 0 else self._supplies[chosen]

    def source(self, engine: int) -> KvSource | None:
        supply = self.supply(engine)
        offer = supply and self._nodes.all[supply.index].offer
        if not (supply and offer):
            return None
        return KvSource(offer.node, supply.blocks, follows=supply.ready_in is not None)

    def missing_tokens(self, engine: int) -> int:
        return self._tokens - BLOCK_TOKENS * int(self.covered[engine])

    def lacks_more_than(self, tokens: int) -> Flags:
        return self.covered < (self._tokens - tokens) / BLOCK_TOKENS

    def seconds_behind(self, prefill: int) -> Reals:
        """For each engine, if it follows `prefill`: it copies while that one computes."""
        blocks = reusable_blocks(self._tokens)
        copied = self.queue_seconds + (blocks - self.known) * self._nodes.block_seconds
        pulled = np.maximum(copied, self.seconds[prefill]) + PULL_SECONDS
        behind: Reals = pulled + self._compute_seconds(blocks) + self._waits_for_blocks
        return behind

    def _work(self, blocks: Any) -> Any:
        """Of the tokens after that many blocks."""
        first = blocks * float(BLOCK_TOKENS)
        return (self._tokens - first) * (
            self._nodes.attention_parity + self._tokens / 2 + first / 2
        )

    def _compute_seconds(self, blocks: Any) -> Reals:
        seconds: Reals = self._work(blocks) * self._work_seconds
        return seconds

    def _deepest(self, depths: Integers) -> list[Supply]:
        """The node with the most of the prefix, then others for the engines that are cut off."""
        nodes, supplies = self._nodes, []
        # Of equals the least loaded, so that a popular prefix is read from all its holders.
        ranks = (depths * nodes.serves) - nodes.requests / (nodes.requests + 1)
        unserved = self._engines
        for _ in range(MOST_SOURCES_TRIED):
            index = int(ranks.argmax())
            blocks = int(depths[index])
            if ranks[index] <= 0:
                break
            supplies.append(Supply(index, blocks))
            unserved = unserved[~nodes.reached_by[index][unserved]]
            unserved = unserved[self.known[unserved] < blocks]
            if not len(unserved):
                break
            ranks[index] = 0
        return supplies

    def _add_pools(self) -> None:
        nodes = self._nodes
        if nodes.in_pools.has_nodes:
            for supply in self._deepest(nodes.in_pools.depths(self._names, len(nodes))):
                seconds = FETCH_SECONDS + supply.blocks * float(nodes.block_seconds[supply.index])
                self._supplies.append(supply._replace(fetch_seconds=seconds))

    def _expect(self, making: Making, blocks: int) -> None:
        """A request that queues behind the maker finds its blocks; one elsewhere can follow it."""
        index = making.route.worker
        held = int(self.known[index])
        if blocks <= held:
            return
        self.known[index] = blocks
        soon = making.starts_in <= LONGEST_FOLLOWED_WAIT_SECONDS or held > making.route.known_blocks
        if soon and self._nodes.serves[index]:
            computing = (self._work(held) - self._work(blocks)) * self._work_seconds[index]
            ready_in = float(min(making.starts_in + computing, self.queue_seconds[index]))
            self._supplies.append(Supply(index, blocks, ready_in=ready_in))

    def _weigh_supplies(self) -> None:
        nodes = self._nodes
        to_beat = self.seconds * (1 + PULL_CREDIT_SHARE) + PULL_CREDIT_SECONDS
        # When the copy would end if the engine pulled no block, and began as soon as it could.
        started = self.queue_seconds + PULL_SECONDS - self.known * nodes.block_seconds
        for number, supply in enumerate(self._supplies):
            landed = started + supply.blocks * nodes.block_seconds
            if supply.ready_in is not None:
                # The engine's queue may well be of requests that wait for the same blocks.
                landed = np.maximum(landed, self.queue_seconds + (supply.ready_in + PULL_SECONDS))
            seconds = landed + (self._compute_seconds(supply.blocks) + supply.fetch_seconds)
            wins = (seconds < to_beat) & nodes.reached_by[supply.index]
            wins &= self.known < supply.blocks
            np.copyto(to_beat, seconds, where=wins)
            np.copyto(self.seconds, seconds, where=wins)
            self.covered[wins] = supply.blocks
            self._chosen[wins] = number

    def _add_waits_for_blocks(self) -> None:
        nodes, blocks = self._nodes, self._tokens // BLOCK_TOKENS + 1
        self._waits_for_blocks = (nodes.free_blocks + self.known < blocks) * CROWDED_SECONDS
        self._waits_for_blocks[nodes.total_blocks < blocks] = NEVER_SECONDS
        self.seconds += self._waits_for_blocks


def _work_seconds(nodes: Nodes) -> Reals:
    """An engine with no fresh measurement counts as the fastest, so that it gets one."""
    fastest = nodes.work_seconds.min()
    if fastest == np.inf:
        fastest = nodes.last_work_seconds
    return np.where(nodes.work_seconds == np.inf, fastest, nodes.work_seconds)
