"""The JSON of a reply, whole or as server-sent events, for each route."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from .generation import Generation, Piece
from .logprobs import chat_logprobs, completion_logprobs
from .vocabulary import Vocabulary

_encode = msgspec.json.Encoder().encode

# JSON allows these raw, but clients that split lines the Unicode way would cut an event there.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


class Reply(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, generation: Generation, vocabulary: Vocabulary) -> None:
        self.generation = generation
        self._vocabulary = vocabulary
        job = generation.job
        self._envelope = {
            "id": f"{self.id_prefix}-{random.getrandbits(128):032x}",
            "object": self.chunk_object if job.stream else self.whole_object,
            "created": int(time.time()),
            "model": job.model,
        }
        # All of a chunk but its choice is the same each time, so it is encoded once.
        self._before_choice = b'data: %b,"choices":[' % _encode(self._envelope)[:-1]
        self._after_choice = b'],"usage":null}\n\n' if job.include_usage else b"]}\n\n"

    def whole(self, pieces: Sequence[Piece]) -> bytes:
        scored = self.generation.job.request.sampling.logprobs is not None
        choice = {
            "index": 0,
            **self._whole_text("".join([piece.text for piece in pieces])),
            "logprobs": self._logprobs(pieces) if scored else None,
            "finish_reason": self.generation.finish_reason,
        }
        return _encode({**self._envelope, "choices": [choice], "usage": self._usage()})

    def opening_events(self) -> bytes:
        return b""

    def events(self, pieces: Sequence[Piece]) -> bytes:
        chunks = [
            self._chunk(self._chunk_text(p.text), self._logprobs([p]) if p.token else None)
            for p in pieces
        ]
        return _without_line_breaks(b"".join(chunks))

    def closing_events(self) -> bytes:
        if self.generation.error:
            events = _event(self.generation.error.body())
        else:
            events = self._chunk(self._chunk_text(""), None, self.generation.finish_reason)
            if self.generation.job.include_usage:
                events += _event({**self._envelope, "choices": [], "usage": self._usage()})
        return events + b"data: [DONE]\n\n"

    def _chunk(
        self, text: dict[str, Any], logprobs: dict[str, Any] | None, reason: str | None = None
    ) -> bytes:
        choice = {"index": 0, **text, "logprobs": logprobs, "finish_reason": reason}
        return self._before_choice + _encode(choice) + self._after_choice

    def _usage(self) -> dict[str, Any]:
        prompt_tokens = len(self.generation.job.request.prompt)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self.generation.completion_tokens,
            "total_tokens": prompt_tokens + self.generation.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.generation.cached_tokens},
        }

    @abstractmethod
    def _whole_text(self, text: str) -> dict[str, Any]: ...

    @abstractmethod
    def _chunk_text(self, text: str) -> dict[str, Any]: ...

    @abstractmethod
    def _logprobs(self, pieces: Sequence[Piece]) -> dict[str, Any]: ...


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def opening_events(self) -> bytes:
        return self._chunk({"delta": {"role": "assistant", "content": ""}}, None)

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _chunk_text(self, text: str) -> dict[str, Any]:
        return {"delta": {"content": text}}

    def _logprobs(self, pieces: Sequence[Piece]) -> dict[str, Any]:
        return chat_logprobs(pieces, self._vocabulary)


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"text": text}

    _chunk_text = _whole_text

    def _logprobs(self, pieces: Sequence[Piece]) -> dict[str, Any]:
        return completion_logprobs(pieces, self._vocabulary)


def _event(value: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % _encode(value)


def _without_line_breaks(data: bytes) -> bytes:
    if not data.isascii():
        for raw, escaped in _LINE_BREAKS:
            data = data.replace(raw, escaped)
    return data
