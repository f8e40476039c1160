"""Logprobs in the format of each route."""

from collections.abc import Sequence
from typing import Any

from .pieces import Piece
from .vocabulary import Vocabulary

_LOWEST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Labels:
    """What a token is called in logprobs."""

    def __init__(self, vocabulary: Vocabulary, are_ids: bool) -> None:
        self.vocabulary = vocabulary
        self._are_ids = are_ids

    def of(self, id: int) -> str:
        return f"token_id:{id}" if self._are_ids else _label(self.vocabulary.token_bytes(id))


def chat_logprobs(pieces: Sequence[Piece], labels: Labels) -> dict[str, Any]:
    def entry(id: int, logprob: float) -> dict[str, Any]:
        data = labels.vocabulary.token_bytes(id)
        return {"token": labels.of(id), "logprob": _finite(logprob), "bytes": list(data)}

    content = [
        entry(token.id, token.logprob)
        | {"top_logprobs": [entry(*alternative) for alternative in token.alternatives]}
        for piece in pieces
        if (token := piece.token)
    ]
    return {"content": content, "refusal": None}


def completion_logprobs(pieces: Sequence[Piece], labels: Labels) -> dict[str, Any]:
    def by_label(choices: Sequence[tuple[int, float]]) -> dict[str, float]:
        top: dict[str, float] = {}
        for id, logprob in choices:  # where two tokens read alike, the likelier one stays
            top.setdefault(labels.of(id), _finite(logprob))
        return top

    tokens = [piece.token for piece in pieces if piece.token]
    return {
        "tokens": [labels.of(token.id) for token in tokens],
        "token_logprobs": [_finite(token.logprob) if token.position else None for token in tokens],
        "top_logprobs": [
            by_label((*token.alternatives, (token.id, token.logprob))) if token.position else None
            for token in tokens
        ],
        "text_offset": [piece.offset for piece in pieces if piece.token],
    }


def _label(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _finite(logprob: float) -> float:
    return logprob if logprob > _LOWEST else _LOWEST
