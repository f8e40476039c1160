"""All saved results as one page."""

from collections.abc import Iterator, Sequence

from ..figure import HEADING
from .records import Record, Run


def page(records: Sequence[Record], plots: Sequence[str]) -> str:
    judged = [f.met for r in records if r.run for f in r.run.figures if f.met is not None]
    lines = ["# Results", ""]
    lines += [
        f"{sum(judged)} of {len(judged)} targets are met. A ratio above 1 favours Hostless.",
        "",
    ]
    for name in plots:
        lines += [f"![{name.removesuffix('.svg')}]({name})", ""]
    for record in records:
        if record.run:
            lines += _section(record, record.run)
    if absent := [[r.part, r.outcome, r.reason] for r in records if not r.run]:
        lines += ["## Not measured", "", *_table(["Part", "Outcome", "Why"], absent)]
    return "\n".join(lines).rstrip() + "\n"


def _section(record: Record, run: Run) -> Iterator[str]:
    ran_on = " and ".join(sorted({figure.ran_on for figure in run.figures}))
    yield from (f"## {record.title}", "")
    yield f"`{run.command}`"
    yield from (
        "",
        f"Ran on: {ran_on}. {run.machine}. It began at {run.began} and took {run.seconds:,.0f} s.",
        "",
    )
    yield from _table(HEADING, [figure.cells(missed="**missed**") for figure in run.figures])
    notes = [f"{figure.name}: {figure.note}" for figure in run.figures if figure.note]
    notes += [f"It ran with no peer: {lack}." for lack in run.lacked]
    if run.trouble:
        notes.append(f"**This run did not pass**: {run.trouble}.")
    if record.outcome != "skipped" and record.reason not in ("", run.trouble):
        notes.append(f"**A later attempt gave no figures**: {record.reason}.")
    if notes:
        yield from (*(f"- {note}" for note in notes), "")


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that are empty."""
    used = [index for index in range(len(heading)) if any(row[index] for row in rows)]

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells[index].replace("|", "\\|") for index in used) + " |"

    return [line(heading), "|---" * len(used) + "|", *map(line, rows), ""]
