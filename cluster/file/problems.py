"""Gathers what is wrong with a cluster file, so that one run reports all of it."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...errors import HostlessError

MOST_PROBLEMS = 50


class ClusterFileError(HostlessError):
    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems

    def one_line(self) -> str:
        """One for each problem."""
        lines = [HostlessError(problem).one_line() for problem in self.problems]
        return "\n".join(lines if len(lines) == 1 else [f"{len(lines)} problems:", *lines])


class Problems:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: dict[tuple[int, str], None] = {}
        self.refused_keys: set[str] = set()

    def add(self, line: int, message: str) -> None:
        self._found[line, message] = None
        if len(self._found) == MOST_PROBLEMS:
            self.raise_any()

    def raise_any(self) -> None:
        if self._found:
            found = sorted(self._found, key=lambda problem: problem[0])
            raise ClusterFileError([f"{self._path}:{line}: {text}" for line, text in found])


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """What `word` is likely a misspelling of."""
    matches = difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None
