"""One table of a cluster file, whose getters note a bad value and go on without it."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .lines import KeyPath
from .problems import Problems, nearest

LONGEST_TEXT = 100_000  # bytes; Linux takes 128 KiB in one argument or variable

_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\.*|[\w.~-]*(\\+[\w. -]+)+\\?")
_TYPES = {
    bool: "true or false",
    int: "a number",
    float: "a fraction",
    str: "text",
    list: "a list",
    dict: "a table",
}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "a date or time")


def shown(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


class Table:
    def __init__(
        self,
        values: Mapping[str, Any],
        path: KeyPath,
        lines: Mapping[KeyPath, int],
        problems: Problems,
        *,
        keys_are_names: bool = False,
    ) -> None:
        self._path, self._lines, self.problems = path, lines, problems
        self.values: dict[str, Any] = {}
        self._spellings: dict[str, str] = {}
        for spelling, value in values.items():
            key = spelling if keys_are_names else spelling.replace("_", "-")
            twice = key in self.values
            self.values[key], self._spellings[key] = value, spelling
            if twice:
                self.refuse(key, f"`{key}` is given twice, in two spellings; remove one.")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def tries(self, key: str) -> bool:
        """Whether it has that key, even misspelt, so that one mistake makes one message."""
        return nearest(key, map(str.lower, self.values)) is not None

    def line(self, key: str = "") -> int:
        path = (*self._path, self._spellings.get(key, key))
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def refuse(self, key: str, message: str) -> None:
        self.problems.refused_keys.add(key)
        self.problems.add(self.line(key), message)

    def refuse_type(self, key: str, wanted: str) -> None:
        self.refuse(key, f"`{shown(key)}` is {type_of(self.values[key])}; give it {wanted}.")

    def refuse_others(
        self, known: Iterable[str], where: str, advice: Callable[[str], str | None] | None = None
    ) -> None:
        known = list(known)
        for key in self.values:
            if key not in known:
                near = nearest(key.lstrip("-"), known)
                usual = f"use one of {', '.join(known)}." if len(known) < 15 else "remove it."
                remedy = (advice and advice(key)) or (f"did you mean `{near}`?" if near else usual)
                self.refuse(key, f"{where} has no key `{shown(key)}`; {remedy}")

    def text(self, key: str, example: str) -> str | None:
        value = self.values.get(key)
        if value is None:
            return None
        if not isinstance(value, str):
            self.refuse_type(key, f'text in quotes, such as "{example}"')
        elif not value.strip():
            self.refuse(key, f'`{key}` is blank; give it text such as "{example}", or remove it.')
        elif self.is_plain(key, value):
            return value
        return None

    def is_plain(self, key: str, text: str, *, any_lines: bool = False) -> bool:
        """In double quotes, TOML reads a Windows path's \\t or \\n as a control character."""
        if not self.fits_a_command(key, text):
            return False
        if not any_lines and re.search("[\0-\x1f]", text):
            cause = "holds a control character, such as \\n or \\t; if it is a path, write it"
        elif _WINDOWS_PATH.fullmatch(text[:1000]):
            cause = "is a Windows path; write it as the cluster's machines see it,"
        else:
            return True
        self.refuse(key, f"`{key}` {cause} with / in place of each backslash.")
        return False

    def fits_a_command(self, key: str, text: str) -> bool:
        if "\0" in text:
            self.refuse(key, f"`{key}` holds a null character; remove it.")
        elif len(text.encode()) > LONGEST_TEXT:
            self.refuse(key, f"`{key}` is over {LONGEST_TEXT:,} bytes; keep it in a file.")
        else:
            return True
        return False

    def number(self, key: str, least: int, most: int) -> int | None:
        value = self.values.get(key)
        if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", value):
            value = int(value)
        if value is None or (type(value) is int and least <= value <= most):
            return value
        wanted = f"a whole number from {least} to {most}"
        if type(value) is int:
            self.refuse(key, f"`{key}` is out of range; give it {wanted}.")
        else:
            self.refuse_type(key, wanted)
        return None

    def port(self, key: str) -> int | None:
        return self.number(key, 1, 65535)

    def table(self, key: str, *, keys_are_names: bool = False) -> "Table":
        """An empty one, if there is none."""
        values = self.values.get(key, {})
        path: KeyPath = (*self._path, self._spellings.get(key, key))
        if not isinstance(values, dict):
            heading = shown(".".join(map(str, path)))
            self.refuse_type(key, f"the form of a table, with its keys under [{heading}]")
            values = {}
        return Table(values, path, self._lines, self.problems, keys_are_names=keys_are_names)

    def empty(self) -> "Table":
        return Table({}, ("",), self._lines, self.problems)

    def tables(self, key: str) -> list["Table"]:
        """Those of [[key]], or the one of [key]."""
        entries = self.values.get(key, [])
        if isinstance(entries, dict):
            return [self.table(key)]
        if isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
            return [
                Table(entry, (*self._path, key, index), self._lines, self.problems)
                for index, entry in enumerate(entries)
            ]
        self.refuse_type(key, f"the form of a table, with its keys under [[{key}]]")
        return []
