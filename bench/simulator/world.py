"""The native engines and pools, and the virtual clock. `csrc/simulator/api.h` has the contract."""

import heapq
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from ..._native import ffi, lib
from ...errors import HostlessError
from ...kvfabric.block_names import NAME_BYTES
from ...ringbuf.channel import Channel
from ...ringbuf.slot_shape import SlotShape
from ...ringbuf.status import Load, Status
from .layout import Layout

ROUND_BYTES = 32 << 20  # that cross a link before another copy has its turn
END_OF_TIME_NS = 2**63


class Look(NamedTuple):
    status: Status
    load: Load
    is_snapshot: bool
    removed: bytes
    stored: bytes


class World:
    """The engines have the first numbers, and the pools follow."""

    def __init__(self, layout: Layout) -> None:
        profile = layout.profile
        link = {
            "latency_ns": round(profile.link.latency * 1e9),
            "block_ns": round(profile.block_bytes / profile.link.bytes_per_second * 1e9),
            "block_bytes": profile.block_bytes,
            "round_blocks": max(ROUND_BYTES // profile.block_bytes, 1),
        }
        opened = lib.hl_simulation_open(ffi.new("HlLinkCosts *", link))
        self._native = ffi.gc(opened, lib.hl_simulation_close)
        costs = ffi.new("HlStepCosts *", asdict(profile.step_seconds))
        configs = (engine.scheduler_config(profile) for engine in layout.engines)
        if not (
            all(lib.hl_simulation_add_engine(self._native, config, costs) for config in configs)
            and all(lib.hl_simulation_add_pool(self._native, n) for n in layout.pool_blocks)
        ):
            raise HostlessError(
                "There is no memory to simulate so large a cluster; "
                "lower max-model-len or max-num-seqs, or simulate fewer engines."
            )
        self.now = 0.0
        self._calls: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()

    def close(self) -> None:
        ffi.release(self._native)

    def call_at(self, seconds: float, call: Callable[[], None]) -> None:
        heapq.heappush(self._calls, (round(seconds * 1e9), next(self._order), call))

    def advance(self) -> Iterator[Any]:
        """Up to the next news, which it yields as `HlNews`, or through the next call."""
        until_ns = self._calls[0][0] if self._calls else END_OF_TIME_NS
        turn = lib.hl_simulation_run(self._native, until_ns)
        assert turn.now_ns < END_OF_TIME_NS, "a request waits for something that will not come"
        self.now = turn.now_ns / 1e9
        if turn.count:
            yield from turn.news[0 : turn.count]
        else:
            heapq.heappop(self._calls)[2]()

    def look(self, node: int) -> Look:
        seen = lib.hl_simulation_look(self._native, node)
        load = Load.from_head(seen.head)
        assert load is not None
        return Look(
            Status.from_native(seen.status),
            load,
            bool(seen.is_snapshot),
            _names(seen.removed, seen.removed_count),
            _names(seen.stored, seen.stored_count),
        )

    def send(self, engine: int, record: bytes) -> None:
        lib.hl_simulation_send(self._native, engine, record)

    def await_name(self, engine: int, name: bytes) -> None:
        lib.hl_simulation_await(self._native, engine, name)

    def fetch(self, pool: int, names: bytes) -> int:
        return int(lib.hl_simulation_fetch(self._native, pool, names, len(names) // NAME_BYTES))

    def gaps(self) -> NDArray[np.float32]:
        gaps = lib.hl_simulation_gaps(self._native)
        return np.frombuffer(_copy(gaps.seconds, gaps.count * ffi.sizeof("float")), np.float32)


class WorldChannel(Channel):
    """All that a dispatcher needs of a channel. The native side waits for room in the ring."""

    def __init__(self, world: World, engine: int, shape: SlotShape) -> None:
        self.shape = shape
        self._world, self._engine = world, engine

    def stage(self, record: bytes) -> bool:
        self._world.send(self._engine, record)
        return True

    def flush(self) -> None:
        """The engine does, as it polls."""


def _names(names: Any, number: int) -> bytes:
    return _copy(names, number * NAME_BYTES)


def _copy(pointer: Any, size: int) -> bytes:
    return bytes(ffi.buffer(pointer, size)) if size else b""
