"""A model's tokenizer: text to ids, and each id to its bytes."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from tokenizers import Tokenizer

from ..errors import HostlessError
from ..nic.engine_info import TextAssets

_FALLBACK_BYTE = re.compile(r"<0x([89A-F][0-9A-F])>")
_ANCHOR = "a"


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a visible Latin-1 byte as itself, and the others from U+0100 up."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    alphabet = {chr(byte): byte for byte in range(256) if byte not in hidden}
    return alphabet | {chr(0x100 + rank): byte for rank, byte in enumerate(hidden)}


_BYTE_OF_LETTER = _byte_level_alphabet()


class Vocabulary:
    def __init__(self, assets: TextAssets) -> None:
        # Prompts come one at a time, so the library's own thread pool would only add a hop.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self._tokenizer = _load(assets)
        added = self._tokenizer.get_added_tokens_decoder()
        self.special_ids = frozenset(id for id, token in added.items() if token.special)
        self._decoder = self._tokenizer.decoder
        self._byte_level = self._decode(["Ã", "©"]) == "é"
        self._byte_fallback = self._decode(["<0xC3>", "<0xA9>"]) == "é"
        self._bytes: dict[int, bytes] = {}

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        # Only the batch calls release the GIL.
        batch = self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(batch[0].ids)

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are shown."""
        return str(self._tokenizer.decode_batch([ids], skip_special_tokens=False)[0])

    def token_names(self, ids: Sequence[int]) -> list[str]:
        """As the tokenizer's own files spell them."""
        names = {id: self._tokenizer.id_to_token(id) or "" for id in set(ids)}
        return [names[id] for id in ids]

    def token_starts(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The character at which each token of `text` starts, added special tokens included."""
        starts, covered = [], 0
        (tokens,) = self._tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)
        # A token's own start may have been moved past its leading space; its end is reliable.
        for start, end in tokens.offsets:
            starts.append(min(start, covered) if end else covered)
            covered = max(covered, end)
        return starts

    @cached_property
    def longest_token(self) -> int:
        """In characters of text, at most."""
        return max(map(len, self._tokenizer.get_vocab()))

    def token_bytes(self, id: int) -> bytes:
        """What the token adds to a text that has begun. It may be only part of a character."""
        known = self._bytes.get(id)
        if known is None:
            known = self._bytes[id] = self._spell(id, after=[_ANCHOR])
        return known

    def opening_bytes(self, id: int) -> bytes:
        """The same for a text's first token, from which SentencePiece drops a space."""
        return self._spell(id, after=[])

    def _spell(self, id: int, after: list[str]) -> bytes:
        token = self._tokenizer.id_to_token(id)
        if token is None:
            return b""
        if self._byte_level and all(letter in _BYTE_OF_LETTER for letter in token):
            return bytes(_BYTE_OF_LETTER[letter] for letter in token)
        if self._byte_fallback and (byte := _FALLBACK_BYTE.fullmatch(token)):
            return bytes.fromhex(byte[1])
        return self._decode([*after, token]).removeprefix("".join(after)).encode()

    def _decode(self, tokens: list[str]) -> str:
        return " ".join(tokens) if self._decoder is None else str(self._decoder.decode(tokens))


def _load(assets: TextAssets) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(assets.tokenizer_json.decode("utf-8-sig"))
    except Exception as error:  # the library raises nothing narrower
        raise HostlessError(
            f"The model's tokenizer.json cannot be read ({error}): download the model again."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # As in `transformers`, a token that the tokenizer's config names is never split.
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    named = sorted(set(assets.special_tokens.values()) - added)
    tokenizer.add_special_tokens([t for t in named if tokenizer.token_to_id(t) is not None])
    return tokenizer
