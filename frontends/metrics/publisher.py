"""Copies what a fleet keeps for itself to the board, where every worker can read it."""

from ...nic.address import Address
from ...ringbuf.ring_use import RingUse
from ..fleet.fleet import Fleet
from .ledger import Key, Ledger
from .observer import Observer


class Publisher:
    def __init__(self, fleet: Fleet, model_id: str, observer: Observer, live: Ledger) -> None:
        self._fleet = fleet
        self._model_id = model_id
        self._observer = observer
        self._kept = observer.ledger
        self._live = live
        self._published: dict[Key, int] = {}
        self._engines: list[Address] = []  # at the last time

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
            self._live.row(("fabric_connected", fabric, self._model_id))[0] = usage.connected
        rings = dict(zip(fleet.engines, fleet.rings(), strict=True))
        for engine in dict.fromkeys([*self._engines, *rings]):
            self._observer.series(engine)
            self._publish_rings(self._observer.key_of(engine), rings.get(engine, []))
        self._engines = list(rings)

    def _count(self, key: Key, total: int) -> None:
        """The row also holds what this worker's forerunners counted, so it gets what is new."""
        self._kept.row(key)[0] += total - self._published.get(key, 0)
        self._published[key] = total

    def _publish_rings(self, engine: str, connections: list[RingUse]) -> None:
        row = self._live.row(("rings", engine), len(RingUse._fields))
        for field in range(len(row)):
            row[field] = sum(use[field] for use in connections)
