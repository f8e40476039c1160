"""One measured figure: the form in which every benchmark gives its results."""

import os
from collections.abc import Sequence
from statistics import median
from typing import Literal

import msgspec

from .table import format_table

RanOn = Literal["real hardware", "soft-RoCE", "soft GPU", "simulator"]
HEADING = ("Median (least to most)", "Hostless", "Peer", "Ratio", "Target", "The peer")


class Figure(msgspec.Struct, kw_only=True):
    """`ratio` and `met` follow from the rest, unless a benchmark has its own rule for them."""

    name: str
    unit: str
    ours: list[float]  # the samples, whose median counts
    ran_on: RanOn
    peer: list[float] = []
    peer_name: str = ""  # another program, or Hostless without the feature
    lower_is_better: bool = False
    ratio: float | None = None  # above 1 favours Hostless, whichever way is better
    target: float | None = None  # for our median, in `unit`
    target_ratio: float | None = None  # the least ratio
    met: bool | None = None
    note: str = ""

    def __post_init__(self) -> None:
        ours = median(self.ours)
        if self.ratio is None and self.peer:
            peer = median(self.peer)
            over, under = (peer, ours) if self.lower_is_better else (ours, peer)
            self.ratio = over / under if over > 0 and under > 0 else None
        verdicts = []
        if self.target is not None:
            verdicts.append(ours <= self.target if self.lower_is_better else ours >= self.target)
        if self.target_ratio is not None and self.ratio is not None:
            verdicts.append(self.ratio >= self.target_ratio)
        if self.met is None and verdicts:
            self.met = all(verdicts)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def cells(self, missed: str = "MISSED") -> list[str]:
        """One for each of `HEADING`."""
        ratio = "" if self.ratio is None else times(self.ratio)
        target = [] if self.target is None else [f"{self.target:,g}"]
        target += [] if self.target_ratio is None else [times(self.target_ratio)]
        target += [] if self.met is None else ["met" if self.met else missed]
        samples = _spread(self.ours), _spread(self.peer)
        return [self.label, *samples, ratio, ", ".join(target), self.peer_name]


def ran_on(device: str) -> RanOn:
    """For an engine that this process starts with that `--device`."""
    soft = device != "cpu" and "HOSTLESS_SOFT_GPU_SEED" in os.environ
    return "soft GPU" if soft else "real hardware"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def format_figures(figures: Sequence[Figure]) -> str:
    lines = [format_table([HEADING, *(figure.cells() for figure in figures)])]
    lines += [f"{figure.name}: {figure.note}" for figure in figures if figure.note]
    lines.append(f"Ran on: {', '.join(sorted({figure.ran_on for figure in figures}))}.")
    return "\n".join(lines)


def _spread(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    middle = median(samples)
    size = abs(middle)
    form = ",.0f" if size >= 100 or not size else ".1f" if size >= 10 else "#.3g"
    least, most = min(samples), max(samples)
    return f"{middle:{form}}" + ("" if least == most else f" ({least:{form}} to {most:{form}})")
