"""How fast the threads that an engine is given can read memory."""

import ctypes
import mmap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

# Each is far beyond the caches.
LEAST_BYTES, LEAST_BYTES_A_THREAD = 512 << 20, 64 << 20
SWEEPS = 3


class MemoryReader:
    """libc's vectorised loops do the reading: `memchr` of one stream and `memcmp` of two."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._share = max(LEAST_BYTES // threads >> 20 << 20, LEAST_BYTES_A_THREAD)
        pages = mmap.mmap(-1, threads * self._share, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # a kernel without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        self._bytes = np.frombuffer(pages, np.uint8)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda share: share.fill(1), self._bytes.reshape(threads, -1)))

    def bytes_per_second(self) -> float:
        """The fastest of a few sweeps of each kind."""
        libc, pointer, size = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t
        half = self._share // 2
        starts = [self._bytes.ctypes.data + n * self._share for n in range(self._threads)]
        sweeps = (
            lambda at: libc.memchr(pointer(at), 0, size(self._share)),
            lambda at: libc.memcmp(pointer(at), pointer(at + half), size(half)),
        )
        spans = []
        with ThreadPoolExecutor(self._threads) as pool:
            for sweep in sweeps * SWEEPS:
                began = time.perf_counter()
                stopped_early = any(list(pool.map(sweep, starts)))
                spans.append(time.perf_counter() - began)
                assert not stopped_early
        return self._bytes.size / min(spans)
