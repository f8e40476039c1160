"""Turns a group's keys into flags, which the role's own parser checks."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from .problems import nearest
from .spec import Kind
from .table import Table, shown

AddFlags = Callable[[argparse.ArgumentParser], None]

OWNED = {
    "listen": "give `port`, and `address` under [machine.NAME]",
    "advertise": "give `address` under [machine.NAME]",
    "etcd": "give `etcd` at the top of the file, or leave it out",
    "engine": "add an [[engine]]",
    "pool": "add a [[pool]]",
}
SECRET = "api-key"


class _RefusedError(Exception):
    pass


class RoleFlags(argparse.ArgumentParser):
    def __init__(self, add_flags: AddFlags) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        add_flags(self)
        self.by_key: dict[str, argparse.Action] = {}
        self.required_keys = []
        for action in self._actions:
            keys = [flag.removeprefix("--") for flag in action.option_strings]
            if action.help != argparse.SUPPRESS:
                self.by_key |= dict.fromkeys(keys, action)
            if keys and action.required and keys[0] not in OWNED:
                self.required_keys.append(keys[0])
            action.required = False  # so that each flag can be checked alone

    def error(self, message: str) -> NoReturn:
        raise _RefusedError(message.partition(": ")[2] or message)

    def settings(self, flags: Mapping[str, Iterable[str]]) -> dict[str, Any]:
        return vars(self.parse_args([word for words in flags.values() for word in words]))

    def objection(self, words: Sequence[str]) -> str | None:
        try:
            self.parse_args(words)
        except _RefusedError as error:
            return str(error)
        return None

    def read(self, table: Table, keys: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """The words for each of those keys that is sound, under the flag's first name."""
        flags: dict[str, tuple[str, ...]] = {}
        given: dict[str, str] = {}
        for key in keys:
            name = self.by_key[key].option_strings[0].removeprefix("--")
            if name in OWNED:
                table.refuse(key, f"The launcher sets --{name} itself; {OWNED[name]}.")
            elif given.setdefault(name, key) != key:
                table.refuse(key, f"`{key}` and `{given[name]}` are one setting; remove one.")
            elif (words := self._checked(table, key)) is not None:
                flags[name] = words
        return flags

    def _checked(self, table: Table, key: str) -> tuple[str, ...] | None:
        words = _words(table, key, self.by_key[key])
        if error := self.objection(words or ()):
            table.refuse(key, _explained(key, table.values[key], self.by_key[key], error))
            return None
        return words


Parsers = Mapping[Kind, RoleFlags]


def _words(table: Table, key: str, action: argparse.Action) -> tuple[str, ...] | None:
    value = table.values[key]
    if action.nargs == 0:
        if not isinstance(value, bool):
            table.refuse_type(key, "true or false, with no quotes")
            return None
        opposite = [flag for flag in action.option_strings if flag != f"--{key}"]
        return (f"--{key}",) if value else tuple(opposite[:1])

    repeats = isinstance(action, argparse._AppendAction)
    several = repeats or action.nargs == "+"
    items = value if several and isinstance(value, list) else [value]
    if not all(type(item) in (str, int, float) for item in items):
        one = " or ".join(f'"{c}"' for c in action.choices or ()) or "a number or text"
        table.refuse_type(key, "text, or a list of texts" if several else one)
        return None
    texts = [str(item) for item in items]
    is_template = key == "chat-template" and "{" in str(value)
    if not all(table.is_plain(key, text, any_lines=is_template) for text in texts):
        return None
    if "--" in texts or (not repeats and texts[1:] and any(t.startswith("-") for t in texts)):
        table.refuse(key, f"A value of `{key}` would pass for a flag; remove its leading dash.")
        return None
    if repeats or len(texts) <= 1:
        return tuple(f"--{key}={text}" for text in texts)
    return (f"--{key}", *texts)


def _explained(key: str, value: Any, action: argparse.Action, error: str) -> str:
    if action.choices:
        near = nearest(str(value), action.choices, 0.6)
        remedy = f'did you mean "{near}"?' if near else f"use one of {', '.join(action.choices)}."
        return f"`{key}` cannot be {shown(str(value))!r}; {remedy}"
    error = error if len(error) < 300 else f"...{error[-200:]}"
    return f"In `{key}`, {error}{'' if ';' in error else '; give it such a value'}."
