"""How much a link has used one fabric."""

from collections.abc import Iterable

import msgspec

from .session import Session


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    reads: int = 0
    writes: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    connections: int = 0
    connected: bool = False

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            reads=self.reads + other.reads,
            writes=self.writes + other.writes,
            bytes_read=self.bytes_read + other.bytes_read,
            bytes_written=self.bytes_written + other.bytes_written,
            connections=self.connections + other.connections,
            connected=self.connected or other.connected,
        )


def totals(parts: Iterable[dict[str, Usage]]) -> dict[str, Usage]:
    """For each fabric."""
    summed: dict[str, Usage] = {}
    for part in parts:
        for fabric, usage in part.items():
            summed[fabric] = summed.get(fabric, Usage()) + usage
    return summed


def usage_of(session: Session) -> dict[str, Usage]:
    traffic = session.traffic()._asdict()
    return {session.fabric: Usage(**traffic, connections=1, connected=not session.ended)}
