"""Plain-text tables."""

from collections.abc import Sequence
from itertools import zip_longest


def format_table(rows: Sequence[Sequence[str]], gap: int = 3) -> str:
    """Aligns the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    lines = []
    for label, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=False)]
        lines.append((" " * gap).join([label.ljust(widths[0]), *aligned]).rstrip())
    return "\n".join(lines)
