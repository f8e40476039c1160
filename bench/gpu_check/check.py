"""Runs the probes one after another, and makes the report."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from ...errors import HostlessError
from ..figure import Figure
from ..result_file import write_json
from .catalogue import CARD, NEED_TORCH, is_named
from .headlines import headlines
from .probe import Probe
from .runner import Result, run_probe
from .summary import as_text
from .targets import Target, targets

CARD_SECONDS = 120.0


class Report(msgspec.Struct, kw_only=True):
    began: str
    seconds: float = 0.0
    passed: bool = False
    card: dict[str, Any]
    targets: list[Target] = []
    figures: list[Figure] = []
    probes: dict[str, Result]


def check(
    probes: Sequence[Probe], seconds: float, output: Path, say: Callable[[str], None]
) -> bool:
    """Whether every probe passed. Once there is a GPU, the report is written whatever happens."""
    began, card = time.monotonic(), _card()
    _require_torch(probes)
    say(f"{card['name']} (sm_{card['capability']}), CUDA {card['cuda']}")
    results = {probe.name: Result() for probe in probes}
    report = Report(began=datetime.now(UTC).isoformat("T", "seconds"), card=card, probes=results)
    width = max(map(len, results))
    try:
        for number, probe in enumerate(probes, 1):
            run_probe(probe, seconds, result := results[probe.name])
            place = f"{number:2}/{len(probes)}  {probe.name:{width}}"
            say(f"{place}  {result.seconds:5.1f} s  {result.outcome}  {result.error}".rstrip())
    finally:
        figures = {name: result.figures for name, result in results.items()}
        report.seconds, report.targets = time.monotonic() - began, targets(figures)
        report.figures = headlines(figures)
        report.passed = all(result.outcome == "passed" for result in results.values())
        say(as_text(results, report.targets))
        write_json(output, report)
        say(f"The report is in {output}.")
    return report.passed


def _card() -> dict[str, Any]:
    """In a process of its own too: some GPUs admit only one at a time."""
    run_probe(CARD, CARD_SECONDS, result := Result())
    if result.outcome == "timed out":
        raise HostlessError(f"The driver was silent for {CARD_SECONDS:g} s; check `nvidia-smi`.")
    if result.outcome != "passed":
        raise HostlessError(result.error)
    return result.figures


def _require_torch(probes: Sequence[Probe]) -> None:
    if any(is_named(probe, kind) for probe in probes for kind in NEED_TORCH) and not find_spec(
        "torch"
    ):
        raise HostlessError(
            "gpu-check needs torch for its references, and finds none; `pip install torch` "
            "(any build, or a CUDA build to compare with cuBLAS), or pick other probes with --only."
        )
