"""Memory that the workers of one server share, so that each can speak for all.

Each worker writes its own part alone. The memory is a memfd: it goes with the last process.
"""

import mmap
import os

KEPT_BYTES = 1 << 23  # only what is written takes memory
LIVE_BYTES = 1 << 19
TENANT_COUNTS = 4096  # further tenants share them
_LINE = 64  # so that workers' counts share no cache line
_LIVE_AT = _LINE + 8 * TENANT_COUNTS
_PART_BYTES = _LIVE_AT + LIVE_BYTES + KEPT_BYTES


class Board:
    """Each list has an entry for every worker, and `worker` is this process's place in them."""

    def __init__(self, workers: int = 1, worker: int = 0, fd: int = -1) -> None:
        """`fd` is from `shared_memory`. A lone process needs none."""
        self.workers = workers
        self.worker = worker
        sharing = mmap.MAP_PRIVATE if fd == -1 else mmap.MAP_SHARED
        memory = memoryview(mmap.mmap(fd, workers * _PART_BYTES, sharing))
        parts = [memory[at : at + _PART_BYTES] for at in range(0, len(memory), _PART_BYTES)]
        self.queued = memory.cast("q")[:: _PART_BYTES // 8]
        self.queued_of_tenants = [part[_LINE:_LIVE_AT].cast("q") for part in parts]
        # What holds only while the worker runs, such as gauges.
        self.live = [part[_LIVE_AT : _LIVE_AT + LIVE_BYTES] for part in parts]
        # What a worker's replacement carries on from, such as counters.
        self.kept = [part[_LIVE_AT + LIVE_BYTES :] for part in parts]

    def forget(self, worker: int) -> None:
        """For when that worker has died."""
        self.queued[worker] = 0
        self.queued_of_tenants[worker].cast("B")[:] = bytes(8 * TENANT_COUNTS)
        self.live[worker][:] = bytes(LIVE_BYTES)


def shared_memory(workers: int) -> int:
    fd = os.memfd_create("hostless-board")
    os.ftruncate(fd, workers * _PART_BYTES)
    return fd
