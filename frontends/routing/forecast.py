"""When a prompt's first token would come on each engine, and from where each would pull."""

from typing import Any, NamedTuple

import numpy as np

from ...kvfabric.block_names import NAME_BYTES
from ...ringbuf.records import BLOCK_TOKENS, KvSource
from .expected import Expected, Making
from .nodes import Nodes
from .route import reusable_blocks
from .vectors import Flags, Reals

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
    node: int
    blocks: int
    fetch_seconds: float = 0.0
    ready_in: float | None = None  # if the node has yet to compute them


class Forecast:
    def __init__(
        self, nodes: Nodes, expected: Expected, names: bytes, tokens: int, usable: Flags
    ) -> None:
        """`names` are those that may be read from a cache."""
        self._nodes = nodes
        self._usable = usable
        self._tokens = tokens
        self._names = names[: reusable_blocks(tokens) * NAME_BYTES]
        self._work_seconds = nodes.work_seconds()
        self.queue_seconds = np.maximum(nodes.queued_work * self._work_seconds, nodes.step_seconds)
        self.known = nodes.in_engines.depths(self._names, len(nodes))  # held, or soon to be
        self._supplies: list[Supply] = []
        # Of equal holders the least loaded, so that a popular prefix is read from all of them.
        self._idleness = np.reciprocal(nodes.requests + 2.0)
        from_engines = self._add_holders(self.known)
        if nodes.in_pools.has_nodes:
            # A pool is worth its fetch only for blocks that some engine can get from no peer.
            self._add_holders(nodes.in_pools.depths(self._names, len(nodes), from_engines))
        for making, blocks in expected.makers(self._names, int(self.known[self.known.argmax()])):
            self._expect(making, blocks)

        self.covered = self.known.copy()  # by the cache and the pull
        self._chosen = np.zeros(len(nodes), np.intp)  # a supply, counted from 1
        self.seconds = self.queue_seconds + self._compute_seconds(self.known)
        if self._supplies:
            self._weigh_supplies()
        self._add_waits_for_blocks()

    def supply(self, engine: int) -> Supply | None:
        chosen = self._chosen[engine]
        return self._supplies[chosen - 1] if chosen else None

    def source(self, engine: int) -> KvSource | None:
        supply = self.supply(engine)
        offer = supply and self._nodes.all[supply.node].offer
        if not (supply and offer):
            return None
        return KvSource(offer.node, supply.blocks, follows=supply.ready_in is not None)

    def missing_tokens(self, engine: int) -> int:
        return self._tokens - BLOCK_TOKENS * int(self.covered[engine])

    def lacks_more_than(self, tokens: int) -> Flags:
        return self.covered < (self._tokens - tokens) / BLOCK_TOKENS

    def seconds_behind(self, prefill: int) -> Reals:
        """For each engine, if it follows `prefill`: it copies while that one computes."""
        blocks = float(reusable_blocks(self._tokens))
        copied = self.queue_seconds + (blocks - self.known) * self._nodes.block_seconds
        pulled = np.maximum(copied, self.seconds[prefill]) + PULL_SECONDS
        behind: Reals = pulled + self._compute_seconds(blocks) + self._waits_for_blocks
        return behind

    def _work(self, blocks: Any) -> Any:
        """Of the tokens after that many blocks."""
        left = self._tokens - blocks * float(BLOCK_TOKENS)
        return left * (self._nodes.attention_parity + self._tokens - left * 0.5)

    def _compute_seconds(self, blocks: Any) -> Reals:
        seconds: Reals = self._work(blocks) * self._work_seconds
        return seconds

    def _add_holders(self, depths: Reals) -> int:
        """Adds the node with the most of the prefix, then others for the engines that are cut off.
        Returns how many blocks every engine is sure to get.
        """
        nodes, unserved = self._nodes, self._usable
        ranks = (depths + self._idleness) * nodes.serves
        for _ in range(MOST_SOURCES_TRIED):
            index = int(ranks.argmax())
            if ranks[index] < 1:
                break
            blocks = int(depths[index])
            fetch = FETCH_SECONDS + blocks * float(nodes.block_seconds[index])
            self._supplies.append(Supply(index, blocks, fetch if nodes.all[index].is_pool else 0))
            unserved = unserved & ~nodes.reached_by[index] & (self.known < depths[index])
            if not np.count_nonzero(unserved):
                return blocks
            ranks[index] = 0
        return 0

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
        starts = self.queue_seconds + PULL_SECONDS
        for number, supply in enumerate(self._supplies, 1):
            lacking = float(supply.blocks) - self.known
            copying = lacking * nodes.block_seconds
            if supply.ready_in is not None:
                # The engine's queue may well be of requests that wait for the same blocks.
                copying = np.maximum(copying, supply.ready_in)
            seconds = starts + copying + self._compute_seconds(supply.blocks)
            if supply.fetch_seconds:
                seconds += supply.fetch_seconds
            wins = (seconds < to_beat) & (lacking > 0.0) & nodes.reached_by[supply.node]
            np.putmask(to_beat, wins, seconds)
            np.putmask(self.seconds, wins, seconds)
            np.putmask(self.covered, wins, supply.blocks)
            np.putmask(self._chosen, wins, number)

    def _add_waits_for_blocks(self) -> None:
        nodes, blocks = self._nodes, self._tokens // BLOCK_TOKENS + 1.0
        self._waits_for_blocks = (nodes.free_blocks + self.known < blocks) * CROWDED_SECONDS
        self._waits_for_blocks[nodes.total_blocks < blocks] = NEVER_SECONDS
        self.seconds += self._waits_for_blocks
