"""A run of the suite: each part in turn, saved as it ends, and then the page and the plots."""

import logging
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from ...errors import HostlessError
from ..figure import format_figures
from .markdown import page
from .parts import Part
from .records import Folder
from .runner import plan_for, run_part

PAGE = "results.md"

Say = Callable[[str], None]


def listing(parts: Sequence[Part]) -> str:
    lines, width, minutes = [], max(len(part.name) for part in parts), 0.0
    for part in parts:
        plan = plan_for(part)
        lines.append(f"{part.name:{width}}  {part.minutes:4g} min  {part.title}")
        remarks = [f"skipped: {plan.skipped}"] if plan.skipped else []
        remarks += [f"no peer: {lack}" for lack in plan.lacked]
        lines += [" " * (width + 14) + remark for remark in remarks]
        minutes += 0 if plan.skipped else part.minutes
    return "\n".join([*lines, f"Those that can run here take about {minutes:.0f} minutes."])


def run_parts(parts: Sequence[Part], folder: Folder, limit: float | None, say: Say) -> bool:
    """Whether none failed. A missed target is a result, and no failure."""
    folder.records()  # a damaged one is better found now than at the end
    passed = True
    for number, part in enumerate(parts, 1):
        say(f"[{number}/{len(parts)}] {part.name}: {part.title}")
        folder.save(record := run_part(part, folder, limit))
        if record.run:
            say(format_figures(record.run.figures))
            for lack in record.run.lacked:
                say(f"No peer: {lack}")
        say(f"{record.outcome.capitalize()}{': ' * bool(record.reason)}{record.reason}\n")
        if record.outcome == "interrupted":
            raise KeyboardInterrupt
        passed &= record.outcome in ("passed", "skipped")
    return passed


def write_report(folder: Folder, order: Sequence[Part], say: Say) -> None:
    """Of all that the folder holds, whichever run put it there."""
    places = {part.name: place for place, part in enumerate(order)}
    records = sorted(folder.records(), key=lambda record: places.get(record.part, len(places)))
    files = {}
    if not find_spec("matplotlib"):
        say("The plots need matplotlib; `pip install 'hostless[plots]'`, and then use --redraw.")
    elif any(record.run and record.plot for record in records):
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        from .plots import draw

        files = draw(records)
    files[PAGE] = page(records, list(files)).encode()
    for name, content in files.items():
        try:
            (folder.path / name).write_bytes(content)
        except OSError as error:
            raise HostlessError(
                f"Cannot write {error.filename} ({error.strerror}); mend that, and use --redraw."
            ) from None
    say(f"{folder.path} has {', '.join(reversed(files))}, and the figures as JSON in results/.")
