"""A simulation's result as a picture. It needs the `plots` extra."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from ...errors import HostlessError
from .figures import Figures, latencies
from .goal import Search
from .report import Report, describe_goal, verdict
from .run import Run

SHARES = np.linspace(0, 1, 401)


def draw(report: Report, run: Run) -> Figure:
    panels = 3 if report.search else 2
    figure = Figure(figsize=(5 * panels, 4.6), layout="constrained")
    title = f"Simulated: {report.cluster}\nCosts: {report.profile.model}"
    figure.suptitle(title, parse_math=False, wrap=True)
    axes = [figure.add_subplot(1, panels, 1 + panel) for panel in range(panels)]
    _draw_latency(axes[0], run)
    _draw_reuse(axes[1], report.figures)
    if report.search:
        _draw_search(axes[2], report.search)
    return figure


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise HostlessError(f"Cannot write {path} ({error.strerror}); name another file.") from None


def _draw_latency(axes: Axes, run: Run) -> None:
    labels = "Time to first token", "Inter-token gap", "Whole request"
    for label, seconds in zip(labels, latencies(run), strict=True):
        if len(seconds):
            axes.semilogx(np.quantile(seconds, SHARES), SHARES, label=label)
    axes.set(title="Simulated latency", xlabel="seconds", ylabel="share that took no longer")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    if axes.lines:
        _add_legend(axes)


def _draw_reuse(axes: Axes, figures: Figures) -> None:
    reuse, whole, below = figures.reused_tokens, max(figures.input_tokens, 1), 0.0
    for label, tokens in (("local", reuse.local), ("peer", reuse.peer), ("pool", reuse.pool)):
        axes.bar("This cluster", tokens / whole, bottom=below, label=label)
        below += tokens / whole
    axes.bar("One unlimited cache", reuse.unlimited_cache / whole, color="silver")
    axes.set(title="Simulated cache hits", ylabel="share of input tokens")
    axes.set_ylim(0, max(1.1 * reuse.unlimited_cache / whole, 0.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes)


def _draw_search(axes: Axes, search: Search) -> None:
    whole = [(each.requests_per_s, each.share) for each in search.trials if each.share is not None]
    axes.plot(*zip(*whole, strict=True), marker="o", label="a run")
    if lost := [each.requests_per_s for each in search.trials if each.share is None]:
        bottom = axes.get_xaxis_transform()
        axes.plot(lost, [0.03] * len(lost), "rv", transform=bottom, label="a run far below it")
    axes.axhline(search.goal.share, color="gray", linestyle="--", label="the goal")
    if search.highest_requests_per_s:
        axes.axvline(search.highest_requests_per_s, color="green", linestyle=":")
    if search.trials[-1].requests_per_s > 8 * search.trials[0].requests_per_s:
        axes.set_xscale("log", base=2)
    axes.set(xlabel="requests/s", ylabel="share within the goal")
    axes.set_title(f"{verdict(search)}\n{describe_goal(search.goal)}", size=8)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:.3g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, fontsize=8)
