"""Splits a reply into reasoning, content and tool calls while it is being written."""

import re
from collections.abc import Collection
from functools import cache
from itertools import groupby

import msgspec

from .calls import CallReader
from .cursor import Cursor, NotACall, Sink, Step
from .deltas import CallArguments, CallStart, Content, Delta, Reasoning
from .formats import CallFormat

_ANYTHING = re.compile(".*", re.DOTALL)


class Thinking(msgspec.Struct, frozen=True):
    opening: str | None  # None where the prompt has opened the reasoning
    closing: str


class Calling(msgspec.Struct, frozen=True):
    format: CallFormat
    names: Collection[str]
    after_text: bool = True  # False under a response format, where a tag in the answer is data


class Parser:
    """One for each choice. However the text is split, the deltas join to the same reply."""

    def __init__(self, thinking: Thinking | None, calling: Calling | None) -> None:
        self._reader = _Reader(thinking, calling)
        self._steps = self._reader.reply()

    @property
    def calls(self) -> int:
        """How many have started."""
        return self._reader.calls.count

    @property
    def ended_in_a_call(self) -> bool:
        return self._reader.calls.unfinished

    @property
    def reasoning(self) -> bool:
        """Whether the text so far ends between the reasoning tags."""
        return self._reader.reasoning

    def feed(self, text: str) -> list[Delta]:
        cursor = self._reader.cursor
        cursor.add(text)
        next(self._steps, None)
        deltas, cursor.deltas = cursor.deltas, []
        return deltas if len(deltas) < 2 else joined(deltas)

    def finish(self) -> list[Delta]:
        """Whatever was held back."""
        self._reader.cursor.ended = True
        return self.feed("")


def joined(deltas: list[Delta]) -> list[Delta]:
    """The same reply, with neighbours of one kind made into one."""
    result: list[Delta] = []
    for _, group in groupby(deltas, type):
        run = list(group)
        first = run[0]
        if isinstance(first, CallStart):
            result += run
            continue
        text = "".join([delta.text for delta in run if not isinstance(delta, CallStart)])
        if isinstance(first, CallArguments):
            result.append(CallArguments(first.index, text))
        else:
            result.append(Content(text) if isinstance(first, Content) else Reasoning(text))
    return result


class _Reader:
    """Apart from the parser so that its steps do not refer back to their owner, in a cycle."""

    def __init__(self, thinking: Thinking | None, calling: Calling | None) -> None:
        self.cursor = Cursor()
        self.calls = CallReader(
            self.cursor,
            calling.names if calling else (),
            short_ids=bool(calling and calling.format.short_ids),
        )
        self.reasoning = bool(thinking and thinking.opening is None)
        self._thinking = thinking
        self._calling = calling

    def reply(self) -> Step[None]:
        cursor = self.cursor
        yield from cursor.spaces()
        if self._thinking:
            yield from self._reasoning(self._thinking)
        if self._calling:
            yield from self._calls_and_text(self._calling)
        cursor.send_content(cursor.release())
        yield from cursor.pour(_ANYTHING, cursor.send_content)

    def _reasoning(self, thinking: Thinking) -> Step[None]:
        cursor = self.cursor
        if thinking.opening and not (yield from cursor.accept(thinking.opening)):
            return
        self.reasoning = True
        yield from cursor.spaces()
        cursor.release()
        yield from self._text_before(thinking.closing, self._send_reasoning)
        self.reasoning = False
        yield from cursor.spaces()
        cursor.release()

    def _calls_and_text(self, calling: Calling) -> Step[None]:
        cursor, format = self.cursor, calling.format
        if format.mark_is_optional and (yield from cursor.sees("{")):
            yield from self._calls(format, marked=False)
        while (yield from cursor.accept(format.mark)) or (
            calling.after_text and (yield from self._text_before(format.mark, cursor.send_content))
        ):
            yield from self._calls(format, marked=True)

    def _calls(self, format: CallFormat, *, marked: bool) -> Step[None]:
        cursor = self.cursor
        try:
            yield from format.read(self.calls, marked=marked)
        except NotACall:
            cursor.send_content(cursor.release())
        else:
            yield from cursor.spaces()
            cursor.release()

    def _text_before(self, tag: str, sink: Sink) -> Step[bool]:
        """True at the tag, which is held with the spaces before it. False at the end."""
        cursor, plain = self.cursor, _plain_text(tag[0])
        while True:
            sink(cursor.release())
            yield from cursor.pour(plain, sink)
            yield from cursor.spaces()
            if (yield from cursor.accept(tag)):
                return True
            if not (character := (yield from cursor.peek())):
                sink(cursor.release())
                return False
            if character == tag[0]:
                cursor.hold(cursor.take())

    def _send_reasoning(self, text: str) -> None:
        if text:
            self.cursor.deltas.append(Reasoning(text))


@cache
def _plain_text(initial: str) -> re.Pattern[str]:
    return re.compile(rf"[^ \t\r\n{re.escape(initial)}]*")
