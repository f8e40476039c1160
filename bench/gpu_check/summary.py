"""The tables with which the command ends."""

from collections.abc import Iterator, Mapping, Sequence

from ..table import format_table
from .runner import Result
from .targets import MODEL, Figures, Target, decodes

_DECODE_COLUMNS = ("tokens/s", "to host", "bandwidth", "CPU busy", "to host", "gap", "longest")


def as_text(results: Mapping[str, Result], targets: Sequence[Target]) -> str:
    figures = {name: result.figures for name, result in results.items()}
    parts = (
        _table(("One stream", *_DECODE_COLUMNS), _decode_rows(figures)),
        "\n".join(_other_figures(figures)),
        _table((f"Targets ({MODEL})", "measured", "target"), map(_target_row, targets)),
        _verdict(results),
    )
    return "\n" + "\n\n".join(filter(None, parts))


def _table(heads: Sequence[str], rows: Iterator[Sequence[str]]) -> str:
    body = list(rows)
    return format_table([heads, *body]) if body else ""


def _decode_rows(figures: Figures) -> Iterator[Sequence[str]]:
    measured = decodes(figures)
    for (model, loop), own in measured.items():
        host = measured.get((model, "host"))
        yield (
            f"{model}, {loop}",
            _cell(own.rate),
            _ratio(own.rate, host.rate if host else None),
            _cell(own.bandwidth_percent, " %"),
            _cell(own.busy_rate),
            _ratio(own.busy_rate, host.busy_rate if host else None),
            _cell(own.gap_us, " us"),
            _cell(own.longest_gap_us, " us"),
        )


def _other_figures(figures: Figures) -> Iterator[str]:
    for name, found in figures.items():
        kind, _, subject = name.partition("/")
        if "bytes_per_second" in found:
            yield f"Memory bandwidth: {found['bytes_per_second'] / 1e9:,.0f} GB/s"
        elif "warm_seconds" in found:
            cold, warm = found["cold_seconds"], found["warm_seconds"]
            yield f"{subject}: starts in {cold:.1f} s cold, {warm:.1f} s warm"
        elif kind == "decode" and "prefill" in found:
            batch, prefill = found["batch"], found["prefill"]
            yield (
                f"{subject}: {batch['streams']} streams at {batch['tokens_per_second']:,.0f} "
                f"tokens/s, a prompt of {prefill['tokens']} at {prefill['tokens_per_second']:,.0f}"
            )
        elif kind == "experts" and found:
            times = (f"{rows} in {each['us']:,.0f} us" for rows, each in found.items())
            yield f"{subject}: one layer's experts take {', '.join(times)}"
        elif kind == "matmuls" and any(not sizes[0]["cublas_us"] for sizes in found.values()):
            yield f"{subject}: not compared with cuBLAS, which takes a CUDA build of torch"


def _target_row(target: Target) -> Sequence[str]:
    value, verdict = _cell(target.value, f" {target.unit}"), "met" if target.met else "MISSED"
    return target.name, value, f"{target.target} {target.unit}", verdict


def _verdict(results: Mapping[str, Result]) -> str:
    passed = sum(result.outcome == "passed" for result in results.values())
    others = [
        f"{name} {result.outcome}"
        for name, result in results.items()
        if result.outcome not in ("passed", "not run")
    ]
    return f"{passed} of {len(results)} probes passed{': ' * bool(others)}{', '.join(others)}."


def _cell(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,.1f}{unit}"


def _ratio(value: float | None, baseline: float | None) -> str:
    return f"{value / baseline:.3f}x" if value and baseline else "-"
