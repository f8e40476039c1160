"""A simulation's result, and its table."""

from collections import Counter

import msgspec

from ...errors import HostlessError
from ...ringbuf.records import BLOCK_TOKENS
from ..table import format_table
from .figures import Figures, Percentiles
from .goal import Goal, Search
from .layout import Layout
from .profile import Profile


class Report(msgspec.Struct, kw_only=True):
    simulated: bool = True
    cluster: str
    trace: str
    trace_speed: float
    trace_shrink: int
    offered_requests_per_s: float | None
    notes: list[str]
    figures: Figures
    search: Search | None
    profile: Profile


def describe(layout: Layout) -> str:
    kinds = Counter(
        (f"{each.options.role} engine".removeprefix("both "), each.capacity.kv_tokens)
        for each in layout.engines
    )
    parts = [
        f"{_several(number, kind)} of {tokens:,} KV tokens"
        for (kind, tokens), number in kinds.items()
    ]
    parts += [
        f"{_several(number, 'pool')} of {blocks * BLOCK_TOKENS:,}"
        for blocks, number in Counter(layout.pool_blocks).items()
    ]
    return f"{', '.join(parts)}, {layout.routing} routing"


def format_report(report: Report) -> str:
    figures, profile, offered = report.figures, report.profile, report.offered_requests_per_s
    pace = f"at {offered:,.2f} a second" if offered else "all at once"
    heading = [
        f"Simulated: {report.cluster}",
        f"Trace: {report.trace}, {figures.completed + figures.refused:,} requests {pace}",
        f"Costs: {profile.model}, measured on {profile.measured_on}",
        *(f"Note: {note}" for note in report.notes),
    ]
    ending = [
        f"{figures.completed:,} completed and {figures.refused:,} refused in "
        f"{figures.duration_s:,.2f} simulated s, "
        f"with {_several(figures.preemptions, 'preemption')}",
        *(f"{number:,} refused: {cause}" for cause, number in figures.refusals.items()),
    ]
    sections = ["\n".join(map(_printable, heading)), "\n".join(ending)]
    if figures.completed:
        sections += [_throughput(figures), _latency(figures), _reuse(figures)]
    if report.search:
        sections += [_trials(report.search), verdict(report.search)]
        if report.search.highest_requests_per_s is None:
            sections[-1] += "\nAt any rate, requests with one timestamp come together."
    return "\n\n".join(sections)


def describe_goal(goal: Goal) -> str:
    return (
        f"{100 * goal.share:g}% of requests get a first token within "
        f"{goal.time_to_first_token_s:g} s, then one each {goal.time_per_output_token_s:g} s"
    )


def verdict(search: Search) -> str:
    highest, lowest_missed = search.highest_requests_per_s, search.lowest_missed
    if highest is None:
        found = f"none, down to {lowest_missed:.3g} requests/s"
    else:
        found = f"{_rate(highest)} requests/s{'' if lowest_missed else ' or more'}"
    return f"Highest simulated rate that meets the goal: {found}"


def _throughput(figures: Figures) -> str:
    rows = [["Simulated throughput", "total", "per second"]]
    for label, total, rate in (
        ("Requests", figures.completed, figures.requests_per_s),
        ("Input tokens", figures.input_tokens, figures.input_tokens_per_s),
        ("Output tokens", figures.output_tokens, figures.output_tokens_per_s),
    ):
        rows.append([label, f"{total:,}", f"{rate:,.2f}"])
    return format_table(rows)


def _latency(figures: Figures) -> str:
    rows = [["Simulated latency (ms)", *Percentiles.__struct_fields__]]
    for label, times in (
        ("Time to first token", figures.time_to_first_token_ms),
        ("Inter-token gap", figures.inter_token_gap_ms),
        ("Whole request", figures.request_latency_ms),
    ):
        if times:
            rows.append([label, *(f"{ms:,.1f}" for ms in msgspec.structs.astuple(times))])
    return format_table(rows)


def _reuse(figures: Figures) -> str:
    reuse = figures.reused_tokens
    rows = [["Simulated cache hits", "tokens", "of the input", "of an unlimited cache's"]]
    for label, tokens in (
        ("All", reuse.total),
        ("  local", reuse.local),
        ("  from a peer", reuse.peer),
        ("  from a pool", reuse.pool),
        ("One unlimited cache", reuse.unlimited_cache),
    ):
        share = f"{tokens / reuse.unlimited_cache:.1%}" if reuse.unlimited_cache else "-"
        rows.append([label, f"{tokens:,}", f"{tokens / figures.input_tokens:.1%}", share])
    return format_table(rows)


def _trials(search: Search) -> str:
    rows = [["Simulated requests/s", "within the goal", "goal"]]
    for trial in search.trials:
        share = "too few" if trial.share is None else f"{trial.share:.1%}"
        rows.append([_rate(trial.requests_per_s), share, "met" if trial.met else "missed"])
    return f"Goal: {describe_goal(search.goal)}\n{format_table(rows)}"


def _rate(per_second: float) -> str:
    return f"{per_second:,.2f}" if per_second >= 1 else f"{per_second:.3g}"


def _several(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _printable(line: str) -> str:
    return HostlessError(line).one_line()
