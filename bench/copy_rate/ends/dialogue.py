"""What every end does alike: the blocks, their scatter, the stopwatch and the check.

An end gets a socket's descriptor as its argument, and talks over it in lines of JSON.
"""

import json
import mmap
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

HUGE_PAGE = 2 << 20


class Work:
    """One copy takes the source's block `remote[i]` to the destination's `local[i]`, for all i."""

    def __init__(self, block_bytes: int, blocks: int, fabric: str) -> None:
        self.block_bytes, self.blocks, self.fabric = block_bytes, blocks, fabric
        self.bytes = block_bytes * blocks
        shuffler = np.random.RandomState(0)  # whose stream is the same in every numpy
        self.remote, self.local = shuffler.permutation(blocks), shuffler.permutation(blocks)
        self._ramp = np.arange(1, block_bytes // 8 + 1, dtype=np.uint64)

    def contents(self, remote_block: int) -> Any:
        return self._ramp + np.uint64(int(remote_block) << 32)

    def rows(self, memory: Any) -> Any:
        return np.frombuffer(memory, np.uint64, self.bytes // 8).reshape(self.blocks, -1)

    def private_pool(self) -> Any:
        """In huge pages, where the system gives them."""
        memory = mmap.mmap(-1, self.bytes + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        whole = np.frombuffer(memory, np.uint8)
        pool = self.rows(whole[-whole.ctypes.data % HUGE_PAGE :])
        pool.fill(0)
        return pool

    def wrong_blocks(self, pool: Any) -> int:
        pairs = zip(self.local, self.remote, strict=True)
        return sum(not np.array_equal(pool[to], self.contents(source)) for to, source in pairs)


class Source(Protocol):
    pool: Any

    def card(self) -> Any:
        """What a destination needs to reach it."""


class Destination(Protocol):
    pool: Any

    def prepare(self, batch: int) -> Callable[[], None]:
        """Returns the call that is timed, which copies all blocks, `batch` in each request."""


def play(source: Callable[[Work], Source], destination: Callable[[Work, Any], Destination]) -> None:
    # Only the process's end closes it, so a traceback is written before the caller looks for one.
    line = socket.socket(fileno=os.dup(int(sys.argv[1])))
    with line, line.makefile() as heard:

        def say(message: object) -> None:
            line.sendall(json.dumps(message).encode() + b"\n")

        opening = json.loads(heard.readline())
        work = Work(opening["block_bytes"], opening["blocks"], opening["fabric"])
        if opening["card"] is None:
            holder = source(work)
            for block in range(work.blocks):
                holder.pool[block] = work.contents(block)
            say(holder.card())
            heard.read()
            return
        puller = destination(work, opening["card"])
        say(None)
        for batch in heard:
            say(time_copy(work, puller, int(batch)))


def time_copy(work: Work, puller: Destination, batch: int) -> dict[str, float]:
    puller.pool.fill(0)
    copy = puller.prepare(batch)
    start = time.perf_counter()
    copy()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "wrong_blocks": work.wrong_blocks(puller.pool)}
