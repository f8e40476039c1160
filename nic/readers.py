"""The read-only connections that a node has granted. They take no slot."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._native import ffi, lib
from .descriptors import allow_descriptors
from .fabric import GpuRange, LentFiles
from .holdings import Holdings, SharedHoldings
from .loans import SWEEP_SECONDS
from .memlock import check_room_to_pin
from .verbs import QUEUE_BYTES

MOST_READERS = 2048  # each port of a mover counts
# Enough for those readers, at three for a queue pair, and for as many connections of our own.
WANTED_DESCRIPTORS = 8 * MOST_READERS


@dataclass(frozen=True)
class View:
    """A reader's `Access`."""

    name: str
    epoch: int
    regions: Any  # an `HlRegion[]`
    gpu_range: GpuRange | None
    blocks_fd: int  # the memory file of its blocks region, or -1


class Readers:
    """For any thread, because registering a large pool takes too long for the host's loop."""

    def __init__(self) -> None:
        self.shown: SharedHoldings | None = None
        self._lock = threading.Lock()
        self._epochs: set[int] = set()
        self._targets: dict[int, Any] = {}  # of those on verbs and tcp
        self._next_sweep = 0.0

    def show(self, holdings: Holdings) -> None:
        assert self.shown is None
        allow_descriptors(WANTED_DESCRIPTORS)
        self.shown = SharedHoldings(holdings)

    def __len__(self) -> int:
        return len(self._epochs)

    @property
    def needs_sweeps(self) -> bool:
        return bool(self._targets)

    def has_all(self, epochs: Iterable[int]) -> bool:
        with self._lock:
            return self._epochs.issuperset(epochs)

    def enter(self) -> int | None:
        """A new reader's epoch, which no slot's will ever equal. None if there is no room."""
        with self._lock:
            if len(self._epochs) >= MOST_READERS:
                return None
            epoch = 2**62 | secrets.randbits(62)
            self._epochs.add(epoch)
            return epoch

    def keep(self, epoch: int, target: Any) -> None:
        with self._lock:
            self._targets[epoch] = target

    def leave(self, epoch: int) -> None:
        with self._lock:
            self._epochs.discard(epoch)

    def revoke(self, epoch: int) -> None:
        with self._lock:
            target = self._targets.pop(epoch, None)
        if target is not None:
            lib.hl_target_revoke(target)
            self.leave(epoch)

    def sweep(self) -> None:
        """Takes back the connections of readers that are gone. Call it periodically."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + SWEEP_SECONDS / 2
        with self._lock:
            ended = [epoch for epoch, each in self._targets.items() if lib.hl_target_ended(each)]
        for epoch in ended:
            self.revoke(epoch)

    def close(self) -> None:
        for epoch in list(self._targets):
            self.revoke(epoch)
        if self.shown:
            self.shown.close()


@dataclass(frozen=True)
class ReaderLender:
    """The `Lender` and `FileLender` for watchers, or with `blocks` for movers."""

    readers: Readers
    blocks: bool
    doorbell: int = -1  # nothing is ever written

    def lend(self, expose: Callable[[View], Any], *, polled: bool) -> View | None:
        shown = self._shown()
        regions = shown.regions[: region_count(self.blocks)]
        gpu_range = shown.gpu_range if self.blocks else None
        if polled:
            in_host_memory = regions[: len(shown.fds)]
            check_room_to_pin(QUEUE_BYTES + sum(size for _, size, _ in in_host_memory))
            if self.blocks:
                shown.prepare_to_pin_blocks()
        epoch = self.readers.enter()
        if epoch is None:
            return None
        name = "A mover" if self.blocks else "A watcher"
        in_a_file = self.blocks and shown.has_blocks and not gpu_range
        blocks_fd = shown.fds[lib.HL_REGION_BLOCKS] if in_a_file else -1
        view = View(name, epoch, ffi.new("HlRegion[]", regions), gpu_range, blocks_fd)
        try:
            self.readers.keep(epoch, expose(view))
        except BaseException:
            self.readers.leave(epoch)
            raise
        return view

    def lend_files(self) -> LentFiles | None:
        fds = self._shown().fds[: region_count(self.blocks)]
        epoch = self.readers.enter()
        return None if epoch is None else LentFiles(epoch, fds, partial(self.readers.leave, epoch))

    def _shown(self) -> SharedHoldings:
        assert self.readers.shown, "no offer is given out before that"
        return self.readers.shown


def region_count(blocks: bool) -> int:
    return int(lib.HL_REGION_BLOCKS) + blocks
