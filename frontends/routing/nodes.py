"""What the router knows of each node: its role, load, rates, names and connections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...nic.kv_offer import KvOffer
from ...ringbuf.records import BLOCK_TOKENS
from ...ringbuf.status import BlockChange, Load, Status
from . import rates
from .backlog import Backlog
from .holders import Holders
from .vectors import Reals

# A pool that did not answer a fetch in time is left alone for this long.
POOL_REST_SECONDS = 5.0


@dataclass
class Node:
    is_pool: bool
    offer: KvOffer | None = None  # None while it is not watched
    backlog: Backlog = field(default_factory=Backlog)
    sources: frozenset[int] = frozenset()  # ids of the nodes that its mover is connected to
    load: Load | None = None
    transfers: rates.TransferRate = field(default_factory=rates.TransferRate)  # pulls, or fetches
    computed_at: float = 0.0
    rests_until: float = 0.0


class Nodes:
    """A decision reads the arrays, which have an element for each node. Times are in seconds."""

    def __init__(self) -> None:
        self.all: dict[int, Node] = {}
        self.in_engines, self.in_pools = Holders(), Holders()  # so a pool crowds no engine out
        self.attention_parity = rates.ASSUMED_ATTENTION_PARITY
        self._last_work_seconds = 1 / (rates.ASSUMED_TOKENS_PER_SECOND * self.attention_parity)
        self.prefills, self.decodes = np.zeros(0, bool), np.zeros(0, bool)  # and does nothing else
        self.serves = np.zeros(0, bool)
        self.reached_by = np.zeros((0, 0), bool)  # [source, destination]
        self.requests, self.queued_work = np.zeros(0), np.zeros(0)
        self.free_blocks, self.total_blocks = np.zeros(0), np.zeros(0)
        self.step_seconds = np.zeros(0)
        self._measured_work_seconds = np.zeros(0)  # infinite unless it is fresh
        self.block_seconds = np.zeros(0)  # for an engine to pull one, or a pool to fetch one
        self.last_chosen = np.zeros(0)
        self._by_id: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.serves)

    def join(self, *, is_pool: bool) -> int:
        """Returns the lowest index that is free."""
        index = next(i for i in range(len(self) + 1) if i not in self.all)
        if index == len(self):
            for name, value in vars(self).items():
                if isinstance(value, np.ndarray):
                    setattr(self, name, np.pad(value, (0, 1)))
        self.all[index] = Node(is_pool)
        self.prefills[index] = self.decodes[index] = False
        self.reset(index, None)
        return index

    def leave(self, index: int) -> None:
        offer = self.all[index].offer
        self.reset(index, None)
        del self.all[index]
        for other, node in self.all.items():
            if offer and node.offer == offer:  # the same node, under another address
                self._adopt(other, offer)

    def reset(self, index: int, offer: KvOffer | None) -> None:
        """Forgets its names. Without an offer it keeps its role, and is no source."""
        node = self.all[index]
        if offer:
            self._holders(index).admit(index, offer.entries)
        else:
            self._holders(index).forget(index)
        if offer and offer == node.offer:
            return
        if node.offer:
            self._by_id.pop(node.offer.node, None)
        node.offer, node.load, node.transfers = offer, None, rates.TransferRate()
        node.backlog.forget_page()
        self.serves[index] = bool(offer and offer.serves)
        self.free_blocks[index] = self.total_blocks[index] = offer.blocks if offer else np.inf
        self.step_seconds[index], self._measured_work_seconds[index] = 0, np.inf
        self.reached_by[index] = False
        self.set_sources(index, ())
        if offer:
            self._adopt(index, offer)
        self.count_backlog(index)

    def set_sources(self, index: int, ids: Iterable[int]) -> None:
        sources = self.all[index].sources = frozenset(ids)
        self.reached_by[:, index] = False
        self.reached_by[[self._by_id[id_] for id_ in sources & self._by_id.keys()], index] = True

    def hold(self, index: int, names: Sequence[bytes]) -> None:
        self._holders(index).add(index, b"".join(names))

    def apply(self, index: int, changes: Sequence[BlockChange]) -> None:
        last = {change.name: change.stored for change in changes}
        if removed := b"".join(name for name, stored in last.items() if not stored):
            self._holders(index).remove(index, removed)
        self.hold(index, [name for name, stored in last.items() if stored])

    def observe(self, index: int, status: Status, load: Load, now: float) -> None:
        """Measurements expire here, so call it for an idle node too."""
        node = self.all[index]
        if node.offer is None:
            return
        before, node.load = node.load, load
        if node.is_pool:
            self.serves[index] = node.offer.serves and now >= node.rests_until
        else:
            if before and load.bytes > before.bytes:
                node.transfers.add(
                    load.bytes - before.bytes, (load.busy_ns - before.busy_ns) / 1e9, now
                )
            if load.picoseconds_per_work != (before.picoseconds_per_work if before else 0):
                self._last_work_seconds = load.picoseconds_per_work / 1e12
                self._measured_work_seconds[index] = self._last_work_seconds
                node.computed_at = now
            elif now - node.computed_at > rates.FRESH_SECONDS:
                self._measured_work_seconds[index] = np.inf
            self.step_seconds[index] = load.step_ns / 1e9 if status.running else 0
            self.free_blocks[index] = status.free_blocks
            requests = status.running + status.waiting
            node.backlog.observe(load.queued_tokens, requests, status.finished_requests)
            self.count_backlog(index)
        size = node.offer.block_bytes
        fastest = min(float(self._measured_work_seconds.min()), self._last_work_seconds)
        computing = BLOCK_TOKENS * self.attention_parity * fastest
        self.block_seconds[index] = size * node.transfers.seconds_per_byte(now, computing / size)

    def note_fetch(self, index: int, blocks: int | None, seconds: float, now: float) -> None:
        """`blocks` is None if the pool did not answer."""
        node = self.all.get(index)
        if node is None or node.offer is None:
            return
        if blocks is None:
            node.rests_until = now + POOL_REST_SECONDS
            self.serves[index] = False
        elif blocks:
            node.transfers.add(blocks * node.offer.block_bytes, seconds, now)

    def work_seconds(self) -> Reals:
        """An engine with no fresh measurement counts as the fastest, so that it gets one."""
        measured = self._measured_work_seconds
        fastest = measured[measured.argmin()]
        seconds = measured.copy()
        seconds[measured == np.inf] = self._last_work_seconds if fastest == np.inf else fastest
        return seconds

    def count_backlog(self, index: int) -> None:
        backlog = self.all[index].backlog
        requests, tokens = backlog.requests, backlog.tokens
        self.requests[index] = requests
        # The page gives no positions, so the queue counts as prompts of equal length.
        position = tokens / max(requests, 1) / 2
        self.queued_work[index] = tokens * (self.attention_parity + position)

    def _adopt(self, index: int, offer: KvOffer) -> None:
        self._by_id[offer.node] = index
        self.prefills[index], self.decodes[index] = offer.role == "prefill", offer.role == "decode"
        self.attention_parity = offer.attention_parity or self.attention_parity
        self.block_seconds[index] = offer.block_bytes / rates.ASSUMED_BYTES_PER_SECOND
        for other, node in self.all.items():
            self.reached_by[index, other] = offer.node in node.sources

    def _holders(self, index: int) -> Holders:
        return self.in_pools if self.all[index].is_pool else self.in_engines
