"""The model's vocabulary as llguidance sees it."""

from typing import TYPE_CHECKING

from ..vocabulary import Vocabulary
from .trial_process import matcher_of, tokenizer_of

if TYPE_CHECKING:
    from llguidance import LLMatcher

_SPECIAL_MARK = b"\xff"  # llguidance's; no text holds this byte


class Lexicon:
    """Tokens are spelled as the detokenizer spells them, so a grammar judges the very reply.

    The grammar's end token is an extra one past the vocabulary. A guide turns it into whichever
    ids end its own request.
    """

    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        from llguidance import LLExecutor

        self.end_id = vocab_size
        self.mask_bytes = (vocab_size + 31) // 32 * 4
        tokens = [*map(vocabulary.token_bytes, range(vocab_size)), _SPECIAL_MARK + b"end"]
        self._special: dict[bytes, int] = {}
        for id in vocabulary.special_ids:
            if id < vocab_size:
                self._special[tokens[id]] = id
                tokens[id] = _SPECIAL_MARK + tokens[id]
        self._few = [
            (id, token.hex())
            for id, token in enumerate(tokens)
            if len(token) == 1 or token.startswith(_SPECIAL_MARK)
        ]
        # Both calls hold the GIL, and the event loop gets a turn between them.
        plain = tokenizer_of(tokens)
        self.tokenizer = plain.with_slices(plain.general_slices())
        self._executor = LLExecutor(num_threads=2)

    def consume_without_gil(self, matcher: "LLMatcher", token: int) -> None:
        """llguidance frees the GIL for this only in a batch of two or more."""
        idle = matcher_of(self.tokenizer, "")  # it has failed already, so it costs nothing
        self._executor.consume_token_par([(matcher, token), (idle, token)])

    def special_id(self, text: str) -> int | None:
        return self._special.get(text.encode())

    def outline(self) -> tuple[int, list[tuple[int, str]]]:
        """Enough to compile against: how many tokens, and the single bytes and special tokens."""
        return self.end_id + 1, self._few
