"""Lets a parser read text that is still arriving as if it were all there.

A step is a generator that yields when it needs more text. No step can tell where the text was
split, and none goes back, so every split gives the same result in linear time.
"""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from .deltas import Content, Delta

MAX_HELD_CHARACTERS = 1 << 16
MAX_HELD_SPACES = 64

T = TypeVar("T")
Step = Generator[None, None, T]
Sink = Callable[[str], None]

_SPACES = re.compile(r"[ \t\r\n]*")


class NotACall(Exception):  # noqa: N818
    """What is held turned out to be text."""


class Cursor:
    """Text that has been read is either held, until its meaning is known, or sent as deltas."""

    def __init__(self) -> None:
        self.ended = False
        self.deltas: list[Delta] = []
        self._text = ""
        self._at = 0
        self._held: list[str] = []
        self._held_characters = 0

    def add(self, text: str) -> None:
        self._text = self._text[self._at :] + text
        self._at = 0

    def peek(self) -> Step[str]:
        """The next character, or "" at the end."""
        while self._at == len(self._text) and not self.ended:
            yield
        return self._text[self._at : self._at + 1]

    def take(self) -> str:
        """Reads the character that `peek` showed."""
        character = self._text[self._at : self._at + 1]
        self._at += len(character)
        return character

    def sees(self, literal: str) -> Step[bool]:
        while True:
            ahead = self._text[self._at : self._at + len(literal)]
            if ahead == literal:
                return True
            if self.ended or not literal.startswith(ahead):
                return False
            yield

    def accept(self, literal: str) -> Step[bool]:
        """Reads and holds `literal` if it comes next."""
        found = yield from self.sees(literal)
        if found:
            self._at += len(literal)
            self.hold(literal)
        return found

    def ends_within(self, literal: str) -> bool:
        """Reads the last of the text if that is the start of `literal`."""
        found = self.ended and literal.startswith(self._text[self._at :])
        if found:
            self._at = len(self._text)
        return found

    def expect(self, literal: str) -> Step[None]:
        if not (yield from self.accept(literal)):
            raise NotACall

    def pour(self, run: re.Pattern[str], sink: Sink, limit: int | None = None) -> Step[None]:
        """Reads into `sink` while characters are of the class that `run` repeats."""
        while True:
            stop = len(self._text) if limit is None else self._at + limit
            match = run.match(self._text, self._at, stop)
            if match and (text := match[0]):
                self._at = match.end()
                limit = None if limit is None else limit - len(text)
                sink(text)
            if self._at < len(self._text) or self.ended or limit == 0:
                return
            yield

    def spaces(self) -> Step[None]:
        return self.pour(_SPACES, self.hold, MAX_HELD_SPACES)

    def hold(self, text: str) -> None:
        self._held.append(text)
        self._held_characters += len(text)

    @property
    def room(self) -> int:
        """How many more characters may be held."""
        return max(0, MAX_HELD_CHARACTERS - self._held_characters)

    def release(self) -> str:
        text = "".join(self._held)
        self._held.clear()
        self._held_characters = 0
        return text

    def send_content(self, text: str) -> None:
        if text:
            self.deltas.append(Content(text))
