"""The figures: each fabric against its fastest peer, and every peer's own rate in the note."""

from collections.abc import Sequence

from ...kvfabric.pool.sizes import shown
from ..figure import Figure
from .measure import Case

TARGETS = {"shm": 2.0, "tcp": 1.2}


def figures(cases: Sequence[Case]) -> list[Figure]:
    return [_figure(case, cases) for case in cases if not case.contender.is_peer]


def _figure(ours: Case, cases: Sequence[Case]) -> Figure:
    fabric = ours.contender.fabric
    rivals = [
        other
        for other in cases
        if other.contender.is_peer
        and (other.contender.fabric, other.block_bytes) == (fabric, ours.block_bytes)
    ]
    best = max(rivals, key=lambda rival: rival.median, default=None)
    others = [f"{r.contender.label}: {r.median / 1e9:.2f}" for r in rivals if r is not best]
    return Figure(
        name=f"Copy over {fabric}, {shown(ours.block_bytes)} blocks",
        unit="GB/s",
        ours=[rate / 1e9 for rate in ours.rates],
        peer=[rate / 1e9 for rate in best.rates] if best else [],
        peer_name=best.contender.label if best else "",
        target_ratio=TARGETS[fabric] if best else None,
        ran_on="real hardware",
        note="; ".join(others),
    )
