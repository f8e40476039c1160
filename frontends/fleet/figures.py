"""What is known of each node, for metrics."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...nic.address import Address
from ...ringbuf.channel import ChannelError
from ...ringbuf.status import Load, Status
from .member import Member

if TYPE_CHECKING:
    from ..routing.cluster import NodeView


@dataclass(frozen=True)
class NodeFigures:
    address: Address
    up: bool
    status: Status | None
    load: Load | None = None  # only of a node that is watched, like the next
    sources: int | None = None


def of_engine(member: Member) -> NodeFigures:
    status = None
    with suppress(ChannelError):  # the link is about to notice
        status = member.link.status() if member.joined else None
    return NodeFigures(member.address, not member.problem(), status)


def of_watched(view: "NodeView", member: Member | None) -> NodeFigures:
    """An engine is up if it can serve, whether or not its blocks can be watched."""
    if view.offer is None:
        return of_engine(member) if member else NodeFigures(view.address, False, None)
    up = not (member and member.problem())
    return NodeFigures(view.address, up, view.status, view.load, view.sources)
