"""Small SVGs of saved results, the same for the same results. It needs the `plots` extra."""

import io
import textwrap
from collections.abc import Sequence
from statistics import median

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..figure import Figure, times
from ..starved_host.report import KEPT, RATE
from ..starved_host.treatments import STATES
from .records import Record

OURS, PEER, MISSED = "#1f6fb2", "#a7adb4", "#d9822b"
WIDTH_INCHES = 8
STYLE = {
    "svg.hashsalt": "hostless",  # or the ids in a file are random
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
TITLES = {
    "versus": "Against llama.cpp, on the same cores",
    "peers": "Against servers at URLs",
    "features": "Each feature against its baseline",
    "transport": "Moving requests and KV blocks, against peers",
    "gpu": "On a GPU, against cuBLAS or a loop on the host",
}


def draw(records: Sequence[Record]) -> dict[str, bytes]:
    """By file name."""
    files = {}
    for plot in dict.fromkeys(record.plot for record in records if record.plot):
        parts = {r.title: r.run.figures for r in records if r.plot == plot and r.run}
        with matplotlib.style.context(["default", STYLE]):
            if canvas := _ratios(TITLES[plot], parts) if plot in TITLES else _host(parts):
                canvas.savefig(
                    svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None}
                )
                files[f"{plot}.svg"] = svg.getvalue()
    return files


def _canvas(title: str, inches: float, figures: Sequence[Figure]) -> tuple[Canvas, Axes]:
    canvas = Canvas(figsize=(WIDTH_INCHES, inches), layout="constrained")
    ran_on = ", ".join(sorted({figure.ran_on for figure in figures}))
    canvas.suptitle(f"{title} ({ran_on})", weight="bold")
    return canvas, canvas.add_subplot()


def _ratios(title: str, parts: dict[str, list[Figure]]) -> Canvas | None:
    """A bar for each ratio that has a target, or for each ratio of a part that has none."""
    rows = []
    for part, figures in parts.items():
        compared = [figure for figure in figures if figure.ratio]
        judged = [figure for figure in compared if figure.target_ratio]
        rows += [(part, figure) for figure in judged or compared]
    if not rows:
        return None
    canvas, axes = _canvas(title, 1.1 + 0.27 * len(rows) + 0.25 * len(parts), [f for _, f in rows])
    ticks: dict[float, str] = {}
    place, headings = 0.0, []
    for index, (part, figure) in enumerate(rows):
        if index == 0 or part != rows[index - 1][0]:
            headings.append(len(ticks))
            ticks[place := place + 1.1] = part
        ticks[place := place + 1] = textwrap.shorten(figure.name, 64)
        ratio, target = figure.ratio or 0, figure.target_ratio or 0
        axes.barh(place, ratio, 0.7, color=MISSED if figure.met is False else OURS)
        if target:
            axes.plot([target, target], [place - 0.42, place + 0.42], color="black")
        label = f"  {times(ratio)} {figure.peer_name}"
        axes.text(max(ratio, target, 1), place, label, va="center", size=8)
    axes.axvline(1, color="gray", linestyle=":", linewidth=1)
    axes.set_yticks(list(ticks), list(ticks.values()))
    for index in headings:
        axes.get_yticklabels()[index].set_fontweight("bold")
    axes.tick_params(axis="y", length=0)
    widest = max(max(figure.ratio or 0, figure.target_ratio or 0, 1) for _, figure in rows)
    axes.set(xlim=(0, 1.6 * widest), ylim=(place + 0.7, 0.5), xlabel="times better than the peer")
    if any(figure.target_ratio for _, figure in rows):
        keys = [
            Patch(color=OURS),
            Patch(color=MISSED),
            Line2D([], [], color="black", marker="|", ls=""),
        ]
        canvas.legend(keys, ["met", "missed", "target"], loc="outside lower right", ncols=3)
    return canvas


def _host(parts: dict[str, list[Figure]]) -> Canvas | None:
    named = {figure.name: figure for figures in parts.values() for figure in figures}
    if not all(RATE.format(state) in named for state in STATES):
        return None
    rates = [named[RATE.format(state)] for state in STATES]
    kept = [named.get(KEPT.format(state)) for state in STATES]
    canvas, axes = _canvas(next(iter(parts)), 3.8, rates)
    sides = [("Hostless", "ours", OURS)] + [(rates[0].peer_name, "peer", PEER)] * bool(
        rates[0].peer
    )
    for index, (name, side, colour) in enumerate(sides):
        places = [state + 0.38 * (index - (len(sides) - 1) / 2) for state in range(len(STATES))]
        heights = [median(getattr(rate, side)) for rate in rates]
        labels = [
            f"{height:,.1f}" + (f" ({median(getattr(share, side)):.0f}%)" if share else "")
            for height, share in zip(heights, kept, strict=True)
        ]
        axes.bar_label(axes.bar(places, heights, 0.36, color=colour, label=name), labels, padding=2)
    axes.set_xticks(range(len(STATES)), [f"Host {state}" for state in STATES])
    axes.set_ylabel("tokens/s of a new stream")
    axes.margins(y=0.25)
    axes.legend(loc="upper right", ncols=2)
    notes = [f"{state.title()}: {f.note}" for state, f in zip(STATES, kept, strict=True) if f]
    canvas.supxlabel(
        "\n".join(textwrap.fill(note, 135) for note in notes), size=7.5, x=0.01, ha="left"
    )
    return canvas
