"""Builds a response's output items from a choice's pieces, and gives the events of each step."""

from collections.abc import Iterator

from ..logprobs import Labels, chat_logprobs
from ..pieces import Piece
from ..replies import Json
from ..tools.deltas import CallStart, Content, Delta, Reasoning
from .items import CallItem, MessageItem, OutputItem, ReasoningItem


class Output:
    """Its methods are generators, which change it as they are read."""

    def __init__(self, labels: Labels | None) -> None:
        """With no `labels` there are no logprobs."""
        self.items: list[OutputItem] = []
        self._labels = labels
        self._unsent_logprobs: list[Json] = []  # of tokens whose text is held back

    def add(self, piece: Piece) -> Iterator[Json]:
        if self._labels:
            self._unsent_logprobs += chat_logprobs([piece], self._labels)["content"]
        if piece.deltas is not None:
            for delta in piece.deltas:
                yield from self._add(delta)
        elif piece.text:
            yield from self._add(Content(piece.text))

    def close(self, status: str) -> Iterator[Json]:
        if not self.items:  # clients look for a first item
            yield from self._open(MessageItem(0))
        self.items[-1].status = status
        yield from self.items[-1].closing_events()

    def _add(self, delta: Delta) -> Iterator[Json]:
        index = len(self.items)
        if isinstance(delta, CallStart):
            yield from self._open(CallItem(index, delta))
            return
        last = self.items[-1] if self.items else None
        logprobs, self._unsent_logprobs = self._unsent_logprobs, []
        if isinstance(delta, Reasoning) and not isinstance(last, ReasoningItem):
            yield from self._open(ReasoningItem(index))
        elif isinstance(delta, Content) and not isinstance(last, MessageItem):
            yield from self._open(MessageItem(index))
            logprobs = _without_tags(logprobs, delta.text)
        item = self.items[-1]
        item.texts.append(delta.text)
        item.logprobs += logprobs
        yield item.delta_event(delta.text, logprobs)

    def _open(self, item: OutputItem) -> Iterator[Json]:
        if self.items:
            yield from self.close("completed")
        self.items.append(item)
        yield from item.opening_events()


def _without_tags(logprobs: list[Json], first_text: str) -> list[Json]:
    """The last of them, as many as spell a message's first text."""
    missing, first = len(first_text.encode()), len(logprobs)
    while first and missing > 0:
        first -= 1
        missing -= len(logprobs[first]["bytes"])
    return logprobs[first:]
