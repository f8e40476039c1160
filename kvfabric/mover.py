"""The native thread that pulls KV blocks into a node's pool. csrc/fabric/mover has its rules."""

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._native import ffi, lib
from ..errors import HostlessError


class Mover:
    """Any thread may call it. The memory that it is given must stay mapped until `close`."""

    def __init__(
        self,
        pulls: Any,
        pool_address: int,
        pool_bytes: int,
        block_bytes: int,
        figures: Any,
        timeout: float,
        *,
        wakes_mover: int | None,
        wakes_device: int | None,
        on_gpu: bool = False,
    ) -> None:
        """Starts to serve `pulls`, an `HlPullPage *`, and to count in `figures`, an
        `HlMoverFigures *`. It gives up a source that leaves a read unanswered for `timeout`
        seconds. With no eventfd to wake it, it polls."""
        config = ffi.new("HlMoverConfig *")
        config.pulls, config.figures = pulls, figures
        config.pool = (ffi.cast("uint8_t *", pool_address), pool_bytes, True)
        config.block_bytes, config.on_gpu = block_bytes, on_gpu
        config.timeout_ns = int(min(timeout * 1e9, 2**63))
        config.wakes_mover = -1 if wakes_mover is None else wakes_mover
        config.wakes_device = -1 if wakes_device is None else wakes_device
        self._kept_alive = (pulls, figures)
        self._host_pool = None if on_gpu else (config.pool.base, pool_bytes)
        self._calls = 0
        self._changed = threading.Condition()
        self._native = lib.hl_mover_start(config)
        if not self._native:
            raise HostlessError(
                f"Cannot start the mover ({os.strerror(ffi.errno)}); "
                "raise `ulimit -u`, `ulimit -n` and `ulimit -v`."
            )
        atexit.register(self.close)  # before the interpreter frees what the thread reads

    def prepare_to_pin(self) -> None:
        """Before a source on verbs: pinned pages can no longer be joined into huge ones."""
        with self._in_use() as native:
            if native and self._host_pool:
                lib.hl_use_huge_pages(*self._host_pool)

    def add_source(self, node: int, layout: Any, ports: Sequence[tuple[Any, Any | None]]) -> None:
        """Takes over each port's endpoint and flusher, and replaces any source of that id.

        `layout` is the node's `HlDirectoryLayout`. On verbs this registers the whole pool, which
        may take seconds and holds up no other call."""
        given = [(endpoint, flusher or ffi.NULL) for endpoint, flusher in ports]
        with self._in_use() as native:
            if native:
                lib.hl_mover_add_source(native, node, [layout], given, len(given))
                return
        for port in given:
            for endpoint in port:
                lib.hl_endpoint_close(endpoint)

    def remove_source(self, node: int) -> None:
        """Ends its pulls, and returns once its endpoints are closed. It need not be a source."""
        with self._in_use() as native:
            if native:
                lib.hl_mover_remove_source(native, node)

    def sources(self) -> set[int]:
        """Those whose connections have not failed."""
        nodes = ffi.new("uint32_t[]", 0)
        with self._in_use() as native:
            if not native:
                return set()
            while (count := lib.hl_mover_sources(native, nodes, len(nodes))) > len(nodes):
                nodes = ffi.new("uint32_t[]", count)
        return set(nodes[0:count])

    def close(self) -> None:
        """Closes all endpoints and ends all pulls. From then on it has no sources."""
        atexit.unregister(self.close)
        with self._changed:
            native, self._native = self._native, ffi.NULL
            self._changed.wait_for(lambda: self._calls == 0)
            if native:
                lib.hl_mover_stop(native)
            self._kept_alive = (None, None)

    @contextmanager
    def _in_use(self) -> Iterator[Any]:
        """The native mover, or NULL once it is closed. `close` waits for the block to end."""
        with self._changed:
            self._calls += 1
            native = self._native
        try:
            yield native
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()
