"""Copies what a worker's fleet keeps for itself to the board, where every worker can read it."""

from collections.abc import Sequence

from ...ringbuf.ring_use import RingUse
from ..fleet.fleet import Fleet
from .ledger import Key, Ledger


class Publisher:
    def __init__(self, fleet: Fleet, kept: Ledger, live: Ledger) -> None:
        self._fleet = fleet
        self._kept = kept
        self._live = live
        self._published: dict[Key, int] = {}

    def publish(self) -> None:
        fleet = self._fleet
        self._count(("failovers",), fleet.tally.failovers)
        self._count(("disaggregated_requests",), fleet.tally.disaggregated_requests)
        for fabric, usage in fleet.usage().items():
            self._count(("fabric_operations", fabric, "read"), usage.reads)
            self._count(("fabric_operations", fabric, "write"), usage.writes)
            self._count(("fabric_bytes", fabric, "read"), usage.bytes_read)
            self._count(("fabric_bytes", fabric, "write"), usage.bytes_written)
            self._count(("fabric_connections", fabric), usage.connections)
            self._live.row(("fabric_connected", fabric))[0] = usage.connected
        for engine, connections in enumerate(fleet.rings()):
            self._publish_rings(str(engine), connections)
        self._live.row(("frontend_workers",))[0] = 1

    def _count(self, key: Key, total: int) -> None:
        """The row also holds what this worker's forerunners counted, so it gets what is new."""
        self._kept.row(key)[0] += total - self._published.get(key, 0)
        self._published[key] = total

    def _publish_rings(self, engine: str, connections: Sequence[RingUse]) -> None:
        row = self._live.row(("rings", engine), len(RingUse._fields))
        for field in range(len(row)):
            row[field] = sum(use[field] for use in connections)
