"""What the journeys of one fleet share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...ringbuf.encoding import BlockNamer
from .member import Member
from .roster import Roster

if TYPE_CHECKING:
    from ..routing.cluster import Cluster
    from .journey import Journey


@dataclass
class Tally:
    failovers: int = 0
    disaggregated_requests: int = 0


@dataclass(frozen=True)
class Ways:
    roster: Roster
    cluster: "Cluster"
    namer: BlockNamer
    tally: Tally
    under_way: set["Journey"] = field(default_factory=set)
    cut_off: set[Member] = field(default_factory=set)  # so they are no source of blocks

    def move_the_stranded(self) -> None:
        joined = [member for member in self.roster.members if member.joined]
        self.cut_off.clear()
        self.cut_off.update(member for member in joined if member.link.cut_off)
        if self.cut_off or any(member.link.draining for member in joined):
            for journey in list(self.under_way):
                journey.move_if_stranded()
