"""The pieces of a choice, and the message that they make."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from ..ringbuf.records import Token
from .tools.deltas import CallArguments, CallStart, Content, Delta, Reasoning
from .tools.parser import Parser


class Piece(msgspec.Struct, gc=False):
    """Content that may be sent, and a token to report. Held text comes later."""

    text: str
    token: Token | None = None
    offset: int = 0  # where the token starts in the whole text
    generated: int = 0  # tokens so far; not kept for plain text
    deltas: Sequence[Delta] | None = None  # all that a parser found, the content included


class Splitter:
    """Passes a choice's pieces through its parser."""

    def __init__(self, parser: Parser, shows_reasoning: bool) -> None:
        self._parser = parser
        self._shows_reasoning = shows_reasoning
        self.reasoning_tokens = 0  # the tags included

    @property
    def made_calls(self) -> bool:
        return self._parser.calls > 0

    @property
    def ended_in_a_call(self) -> bool:
        return self._parser.ended_in_a_call

    def split(self, piece: Piece, last: bool) -> None:
        was_reasoning = self._parser.reasoning
        deltas = self._parser.feed(piece.text)
        if was_reasoning or self._parser.reasoning:
            self.reasoning_tokens = piece.generated
        if last:
            deltas += self._parser.finish()
        if not self._shows_reasoning:
            deltas = [delta for delta in deltas if not isinstance(delta, Reasoning)]
        piece.deltas = deltas
        piece.text = "".join([delta.text for delta in deltas if isinstance(delta, Content)])


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class WholeMessage:
    content: str
    reasoning: str
    calls: list[Call]


def gather(pieces: Sequence[Piece]) -> WholeMessage:
    reasoning: list[str] = []
    calls: list[tuple[CallStart, list[str]]] = []
    for piece in pieces:
        for delta in piece.deltas or ():
            if isinstance(delta, Reasoning):
                reasoning.append(delta.text)
            elif isinstance(delta, CallStart):
                calls.append((delta, []))
            elif isinstance(delta, CallArguments):
                calls[delta.index][1].append(delta.text)
    return WholeMessage(
        "".join([piece.text for piece in pieces]),
        "".join(reasoning),
        [Call(start.id, start.name, "".join(parts)) for start, parts in calls],
    )
