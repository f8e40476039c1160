"""The figures of one run of the load generator, and their table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import msgspec

from .load import Load, Replay
from .reply import Reply, one_line
from .table import format_table

MAX_CAUSES_IN_TABLE = 5


class Latency(msgspec.Struct):
    """In milliseconds."""

    mean: float
    p50: float
    p99: float
    max: float


class Summary(msgspec.Struct):
    url: str
    load: Load | Replay
    completed: int
    failed: int
    failures: dict[str, int]
    duration_s: float
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    requests_per_s: float
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None
    time_to_first_token_ms: Latency | None
    inter_token_gap_ms: Latency | None
    request_latency_ms: Latency | None


def summarize(url: str, load: Load | Replay, replies: Sequence[Reply]) -> Summary:
    completed = [reply for reply in replies if reply.failure is None]
    failures = Counter(reply.failure for reply in replies if reply.failure is not None)
    duration = wall_time(replies)
    input_tokens = _total([reply.input_tokens for reply in completed])
    output_tokens = _total([reply.output_tokens for reply in completed])
    return Summary(
        url=url,
        load=load,
        completed=len(completed),
        failed=failures.total(),
        failures=dict(failures.most_common()),
        duration_s=duration,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=_total([reply.cached_tokens for reply in completed]),
        requests_per_s=len(completed) / duration,
        input_tokens_per_s=None if input_tokens is None else input_tokens / duration,
        output_tokens_per_s=None if output_tokens is None else output_tokens / duration,
        time_to_first_token_ms=latency(reply.time_to_first_token for reply in completed),
        inter_token_gap_ms=latency(gap for reply in completed for gap in reply.gaps),
        request_latency_ms=latency(reply.ended_at - reply.sent_at for reply in completed),
    )


def wall_time(replies: Sequence[Reply]) -> float:
    return max(reply.ended_at for reply in replies) - min(reply.sent_at for reply in replies)


def percentile(ordered: Sequence[float], percent: float) -> float:
    """Interpolates linearly between the two nearest ranks."""
    rank = (len(ordered) - 1) * percent / 100
    below, above = ordered[int(rank)], ordered[min(int(rank) + 1, len(ordered) - 1)]
    return below + (above - below) * (rank % 1)


def latency(seconds: Iterable[float]) -> Latency | None:
    ordered = sorted(1000 * value for value in seconds)
    if not ordered:
        return None
    return Latency(fmean(ordered), percentile(ordered, 50), percentile(ordered, 99), ordered[-1])


def _total(counts: Sequence[int | None]) -> int | None:
    """A sum that lacks some requests would pass for the whole, so there is none."""
    return None if not counts or None in counts else sum(filter(None, counts))


def format_summary(summary: Summary) -> str:
    load = summary.load
    heading = (
        f"{one_line(load.model)} at {summary.url}{load.endpoint}, seed {load.seed}\n"
        f"{summary.completed} completed and {summary.failed} failed in {summary.duration_s:.2f} s"
    )
    sections = [heading]
    if summary.completed:
        sections += [_throughput_table(summary), _latency_table(summary)]
    if summary.failed:
        sections.append(_failure_list(summary.failures))
    return "\n\n".join(sections)


def _throughput_table(summary: Summary) -> str:
    rows = [["Throughput", "total", "per second"]]
    for label, total in (
        ("Requests", summary.completed),
        ("Input tokens", summary.input_tokens),
        ("  from the cache", summary.cached_tokens),
        ("Output tokens", summary.output_tokens),
    ):
        if total is None:
            rows.append([label, "not reported"])
        else:
            rows.append([label, f"{total:,}", f"{total / summary.duration_s:,.2f}"])
    return format_table(rows)


def _latency_table(summary: Summary) -> str:
    rows = [["Latency (ms)", *Latency.__struct_fields__]]
    for label, times in (
        ("Time to first token", summary.time_to_first_token_ms),
        ("Inter-token gap", summary.inter_token_gap_ms),
        ("Whole request", summary.request_latency_ms),
    ):
        if times:
            rows.append([label, *(f"{ms:,.1f}" for ms in msgspec.structs.astuple(times))])
    return format_table(rows)


def _failure_list(failures: dict[str, int]) -> str:
    lines = [f"{count} failed: {cause}" for cause, count in failures.items()]
    if others := sum(list(failures.values())[MAX_CAUSES_IN_TABLE:]):
        lines[MAX_CAUSES_IN_TABLE:] = [f"{others} failed for other causes, which the JSON lists"]
    return "\n".join(lines)
