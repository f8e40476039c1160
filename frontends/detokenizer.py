"""Turns tokens into text one at a time."""

from codecs import utf_8_decode
from collections.abc import Sequence, Set
from itertools import islice

from .vocabulary import Vocabulary

_LONGEST_CHARACTER_BYTES = 4


class Detokenizer:
    """Its outputs, joined, are the decoding of the whole. A character is never split."""

    def __init__(self, vocabulary: Vocabulary, *, hidden: Set[int] | None = None) -> None:
        """The `hidden` tokens give no text. They are the special ones, unless others are given."""
        self._vocabulary = vocabulary
        self._hidden = vocabulary.special_ids if hidden is None else hidden
        self._begun = False
        self._unfinished = b""

    def continue_from(self, prompt: Sequence[int]) -> None:
        """Takes the state that reading the prompt would leave."""
        shown = (id for id in reversed(prompt) if id not in self._hidden)
        for id in reversed(list(islice(shown, _LONGEST_CHARACTER_BYTES))):
            self.add(id)

    def take_tokens_as_they_are(self) -> None:
        """For text that a grammar has checked: no space is dropped from its first token."""
        self._begun = True

    def add(self, id: int) -> str:
        if id in self._hidden:
            return ""
        data = self._vocabulary.token_bytes(id)
        if data and not self._begun:
            self._begun = True
            data = self._vocabulary.opening_bytes(id)
        data = self._unfinished + data
        text, used = utf_8_decode(data, "replace", False)
        self._unfinished = data[used:]
        return text

    def finish(self) -> str:
        """U+FFFD if the tokens ended inside a character."""
        return self._unfinished.decode(errors="replace")
