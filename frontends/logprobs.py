"""Logprobs in the format of each route."""

from collections.abc import Sequence
from typing import Any

from .generation import Piece
from .vocabulary import Vocabulary

_LOWEST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def chat_logprobs(pieces: Sequence[Piece], vocabulary: Vocabulary) -> dict[str, Any]:
    def entry(id: int, logprob: float) -> dict[str, Any]:
        data = vocabulary.token_bytes(id)
        return {"token": _label(data), "logprob": _finite(logprob), "bytes": list(data)}

    content = [
        entry(token.id, token.logprob)
        | {"top_logprobs": [entry(*alternative) for alternative in token.alternatives]}
        for piece in pieces
        if (token := piece.token)
    ]
    return {"content": content, "refusal": None}


def completion_logprobs(pieces: Sequence[Piece], vocabulary: Vocabulary) -> dict[str, Any]:
    def by_label(choices: Sequence[tuple[int, float]]) -> dict[str, float]:
        top: dict[str, float] = {}
        for id, logprob in choices:  # where two tokens read alike, the likelier one stays
            top.setdefault(_label(vocabulary.token_bytes(id)), _finite(logprob))
        return top

    tokens = [piece.token for piece in pieces if piece.token]
    return {
        "tokens": [_label(vocabulary.token_bytes(token.id)) for token in tokens],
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
