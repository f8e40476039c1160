"""Finds the line of each key and table, which `tomllib` does not keep."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any

KeyPath = tuple[str | int, ...]  # ("engine", 1, "port") is the port of the second [[engine]]

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*+"'''
    r"""|'''.*?'{3,5}|'[^']*'|#[^\n]*|[\[\]{}\n]""",
    re.DOTALL,
)


def key_lines(text: str) -> dict[KeyPath, int]:
    """`text` is valid TOML. Keys inside an inline table have the line on which it starts."""
    lines: dict[KeyPath, int] = {}
    table: KeyPath = ()
    entries: Counter[KeyPath] = Counter()
    for line, statement in _statements(text):
        path, value = _only_path(tomllib.loads(statement))
        if statement.lstrip().startswith("["):
            if isinstance(value, list):
                entries[path] += 1
            elif entries[path[:1]]:  # [engine.x] is inside the last [[engine]]
                path = (path[0], entries[path[:1]] - 1, *path[1:])
            table = path = (*path, entries[path] - 1) if isinstance(value, list) else path
        else:
            path = (*table, *path)
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], line)
    return lines


def _statements(text: str) -> Iterator[tuple[int, str]]:
    text += "\n"
    start, line, depth = 0, 1, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            statement = text[start : token.end()]
            if statement.strip() and not statement.lstrip().startswith("#"):
                yield line, statement
            start, line = token.end(), line + statement.count("\n")


def _only_path(value: Any) -> tuple[KeyPath, Any]:
    path = []
    while isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
        path.append(key)
    return tuple(path), value
