"""The model's vocabulary as llguidance sees it."""

from ..vocabulary import Vocabulary

_SPECIAL_MARK = b"\xff"  # llguidance's; no text holds this byte


class Lexicon:
    """Tokens are spelled as the detokenizer spells them, so a grammar judges the very reply.

    The grammar's end token is an extra one past the vocabulary. A guide turns it into whichever
    ids end its own request.
    """

    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        self._vocabulary = vocabulary
        # TokenizerWrapper reads these four.
        self.tokens = [*map(vocabulary.token_bytes, range(vocab_size)), b"<end of grammar>"]
        self.eos_token_id = vocab_size
        self.bos_token_id = None
        self.special_token_ids = [id for id in vocabulary.special_ids if id < vocab_size]

        self._special = {self.tokens[id]: id for id in self.special_token_ids}
        self.special_token_ids.append(self.eos_token_id)
        for id in self.special_token_ids:
            self.tokens[id] = _SPECIAL_MARK + self.tokens[id]
        self.mask_bytes = (vocab_size + 31) // 32 * 4
        # Both calls hold the GIL, and the event loop gets a turn between them.
        self.tokenizer = LLTokenizer(TokenizerWrapper(self), slices=[])
        self.tokenizer = self.tokenizer.with_slices(LLTokenizer.general_slices())

    def special_id(self, text: str) -> int | None:
        return self._special.get(text.encode())

    def __call__(self, data: bytes) -> list[int]:
        """Tokens that spell exactly `data`. Text that a grammar forces is held to these."""
        text = data.decode()
        # SentencePiece puts a space before a text; after a line break there is none.
        for lead in ("", "\n"):
            ids = self._vocabulary.encode(lead + text, add_special_tokens=False)
            spelled = [self.tokens[id] if id < self.eos_token_id else _SPECIAL_MARK for id in ids]
            extra, first = sum(map(len, spelled)) - len(data), 0
            while extra > 0:
                extra -= len(spelled[first])
                first += 1
            if b"".join(spelled[first:]) == data:
                return ids[first:]
        return self.tokenizer.greedy_tokenize(text)  # it is normalised, or names a special token
