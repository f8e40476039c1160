"""The table of rates."""

from collections.abc import Sequence

from ...kvfabric.pool.sizes import shown
from ..table import format_table
from .measure import Case

HEADING = ["Contender", "Block", "Batch", "Median", "Least", "Most", "Ratio"]


def format_report(cases: Sequence[Case]) -> str:
    table = format_table([HEADING, *(_row(case, cases) for case in cases)])
    return (
        "Copies between two processes, in GB/s. "
        f"A ratio is to the fastest peer below it, and above 1 favours Hostless.\n\n{table}"
    )


def _row(case: Case, cases: Sequence[Case]) -> list[str]:
    row = [case.contender.label, shown(case.block_bytes), str(case.batch)]
    row += [f"{rate / 1e9:.2f}" for rate in (case.median, min(case.rates), max(case.rates))]
    rivals = [
        other.median
        for other in cases
        if other.contender.is_peer
        and (other.contender.fabric, other.block_bytes) == (case.contender.fabric, case.block_bytes)
    ]
    if rivals and not case.contender.is_peer:
        row.append(f"{case.median / max(rivals):.2f}")
    return row
