"""Reads one tool call, and sends its arguments on as they come."""

import json
import re
import secrets
import string
from collections.abc import Collection

from .cursor import Cursor, NotACall, Sink, Step
from .deltas import CallArguments, CallStart

MAX_NAME_CHARACTERS = 256
NAME_CHARACTER = r'[^"\\\[\]{}\x00-\x1f\x7f]'
ARGUMENT_KEYS = ("arguments", "parameters")
CALL_KEYS = ("name", *ARGUMENT_KEYS, "type", "id")
SHORT_ID_CHARACTERS = 9

_ID_ALPHABET = string.ascii_letters + string.digits
_NAME = re.compile(f"{NAME_CHARACTER}*")
_INSIDE_STRING = re.compile(r'[^"\\]*')
_OUTSIDE_STRING = re.compile(r'[^"{}\[\]<]*')


class CallReader:
    """Each step raises NotACall where the text leaves the form; what it read is then held."""

    def __init__(self, cursor: Cursor, names: Collection[str], *, short_ids: bool) -> None:
        self.cursor = cursor
        self.count = 0
        self.unfinished = False  # the last call's arguments did not close
        self._names = names
        self._short_ids = short_ids

    def object(self, *, marked: bool = True) -> Step[None]:
        """`{"name": …, "arguments": …}` in any order. Unmarked, it needs both and a known name."""
        cursor = self.cursor
        yield from cursor.spaces()
        yield from cursor.expect("{")
        seen: set[str] = set()
        name, early_arguments, started = "", "", False
        while True:
            key = yield from self._key(seen)
            if key == "name":
                yield from cursor.expect('"')
                name = yield from self.word()
                yield from cursor.expect('"')
                if not marked and name not in self._names:
                    raise NotACall
            elif key not in ARGUMENT_KEYS:
                yield from self._held_string()
            elif name and (yield from cursor.sees("{")):
                yield from self.call(name)
                started = True
            else:
                early_arguments = yield from self._held_arguments()
            yield from cursor.spaces()
            if not (yield from cursor.accept(",")):
                break
        if started:
            yield from cursor.accept("}")  # the call stands without it
        else:
            yield from cursor.expect("}")
            if not name or (not marked and seen.isdisjoint(ARGUMENT_KEYS)):
                raise NotACall
            self._start(name)
            self._send_arguments(early_arguments or "{}")
        cursor.release()

    def word(self) -> Step[str]:
        """A function's name, or an id."""
        parts: list[str] = []
        yield from self.cursor.pour(_NAME, self._holding(parts), MAX_NAME_CHARACTERS)
        if not parts:
            raise NotACall
        return "".join(parts)

    def call(self, name: str) -> Step[None]:
        """Starts a call whose arguments come next. Whatever they hold, they are sent."""
        if not (yield from self.cursor.sees("{")):
            raise NotACall
        self._start(name)
        self.unfinished = not (yield from self._value(self._send_arguments, held=False))

    def _start(self, name: str) -> None:
        self.cursor.release()
        if self._short_ids:
            id = "".join(secrets.choice(_ID_ALPHABET) for _ in range(SHORT_ID_CHARACTERS))
        else:
            id = f"call_{secrets.token_hex(12)}"
        self.cursor.deltas.append(CallStart(self.count, id, name))
        self.count += 1
        self.unfinished = False

    def _send_arguments(self, text: str) -> None:
        self.cursor.deltas.append(CallArguments(self.count - 1, text))

    def _key(self, seen: set[str]) -> Step[str]:
        yield from self.cursor.spaces()
        for key in CALL_KEYS:
            if key not in seen and (yield from self.cursor.accept(f'"{key}"')):
                seen.update(ARGUMENT_KEYS if key in ARGUMENT_KEYS else [key])
                yield from self.cursor.spaces()
                yield from self.cursor.expect(":")
                yield from self.cursor.spaces()
                return key
        raise NotACall

    def _held_arguments(self) -> Step[str]:
        """Arguments that come before the name, as a string of JSON, or as null."""
        if (yield from self.cursor.accept("null")):
            return ""
        if not (yield from self.cursor.sees("{")):
            return (yield from self._held_string())
        parts: list[str] = []
        if not (yield from self._value(self._holding(parts), held=True)):
            raise NotACall
        return "".join(parts)

    def _held_string(self) -> Step[str]:
        parts: list[str] = []
        if not (yield from self.cursor.sees('"')):
            raise NotACall
        yield from self._value(self._holding(parts), held=True)
        try:
            text: str = json.loads("".join(parts), strict=False)
            text.encode()  # half an emoji could not be sent
        except ValueError:
            raise NotACall from None
        return text

    def _value(self, sink: Sink, *, held: bool) -> Step[bool]:
        """Reads a string or an object to its end. False if the text ends or a tag comes first."""
        cursor = self.cursor
        depth, in_string = 0, False
        while True:
            run = _INSIDE_STRING if in_string else _OUTSIDE_STRING
            yield from cursor.pour(run, sink, cursor.room if held else None)
            mark = yield from cursor.peek()
            if mark in ("", "<") or (held and not cursor.room):
                return False
            sink(cursor.take())
            if mark == "\\":
                if (yield from cursor.peek()):
                    sink(cursor.take())
            elif mark == '"':
                in_string = not in_string
            else:
                depth += 1 if mark in "{[" else -1
            if not depth and not in_string:
                return True

    def _holding(self, parts: list[str]) -> Sink:
        def keep(text: str) -> None:
            parts.append(text)
            self.cursor.hold(text)

        return keep
