"""The ids in tokenizer.json, read without building a tokenizer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .files import damaged
from .settings import Settings


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]  # a Unigram model has the list


class _AddedToken(msgspec.Struct):
    id: int
    content: str


class _Tokenizer(msgspec.Struct):
    """The merges, which are most of the file, are skipped unparsed."""

    model: _Model
    added_tokens: list[_AddedToken] = []


@dataclass(frozen=True)
class Vocabulary:
    tokenizer_json: bytes
    words: dict[str, int]
    added: dict[str, int]

    def id_of(self, token: str) -> int | None:
        return self.added.get(token, self.words.get(token))

    def id_count(self) -> int:
        return max([*self.words.values(), *self.added.values()]) + 1

    def word_id_count(self) -> int:
        return max((n for word, n in self.words.items() if word not in self.added), default=0) + 1


def read_vocabulary(path: Path, tokenizer_json: bytes) -> Vocabulary:
    try:
        tokenizer = msgspec.json.decode(tokenizer_json, type=_Tokenizer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(path, f"is not a valid tokenizer ({error})") from None
    words = tokenizer.model.vocab
    if not words:
        raise damaged(path, "has no tokens")
    if isinstance(words, list):
        words = {word: number for number, (word, _) in enumerate(words)}
    return Vocabulary(tokenizer_json, words, {t.content: t.id for t in tokenizer.added_tokens})


def with_configured_tokens(vocabulary: Vocabulary, tokenizer_config: Settings) -> Vocabulary:
    """Adds the tokens that only tokenizer_config.json lists, as `transformers` does."""
    listed = tokenizer_config.section("added_tokens_decoder")
    added, entries = dict(vocabulary.added), []
    next_id = vocabulary.id_count()
    for key in sorted(listed.values, key=lambda key: (len(key), key)):  # numeric order
        token = listed.section(key)
        if (content := token.text("content")) not in added:
            added[content] = vocabulary.words.get(content, next_id)
            next_id = max(next_id, added[content] + 1)
            entries.append(_entry(token, added[content]))
    if not entries:
        return vocabulary
    document = msgspec.json.decode(vocabulary.tokenizer_json, type=dict[str, msgspec.Raw])
    present = msgspec.json.decode(document.get("added_tokens", b"[]"))
    tokenizer_json = msgspec.json.encode({**document, "added_tokens": present + entries})
    return Vocabulary(tokenizer_json, vocabulary.words, added)


def _entry(token: Settings, number: int) -> dict[str, Any]:
    flags = {key: token.flag(key) for key in ("single_word", "lstrip", "rstrip", "special")}
    normalized = token.flag("normalized", not flags["special"])
    return {"id": number, "content": token.text("content"), "normalized": normalized, **flags}
