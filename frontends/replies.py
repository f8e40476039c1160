"""The JSON of a reply, whole or as server-sent events."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from .generation import Generation
from .logprobs import Labels
from .pieces import Piece
from .run import Run, usage_of
from .vocabulary import Vocabulary

Json = dict[str, Any]

PIECES_PER_WRITE = 64
INLINE_ENTRIES = 1024  # of logprobs, choices or pieces
_PIECES_PER_ENTRY = 32  # take about as long

_encode = msgspec.json.Encoder().encode

# JSON allows these raw, but clients that split lines the Unicode way would cut an event there.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


class Reply(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    plain_text: ClassVar[tuple[bytes, bytes]]  # what stands around it in a chunk's choice

    def __init__(self, run: Run, vocabulary: Vocabulary) -> None:
        self.run = run
        self.behind = False  # the last call of `events` left some for the next
        self.done = False  # it has given the last event
        self._job = job = run.job
        self._labels = Labels(vocabulary, job.labels_are_ids)
        self._envelope: Json = {
            "id": f"{self.id_prefix}-{secrets.token_hex(16)}",
            "object": self.chunk_object,
            "created": int(time.time()),
            "model": job.model,
        }
        self._open = run.generations  # those whose last chunk is still to come
        self._introduced: set[int] = set()
        self._is_plain = job.logprobs is None and not (
            job.new_parser or job.returns_ids or job.usage_in_every_chunk
        )
        # All of a plain chunk but its index and text is the same each time, so it is encoded once.
        self._before_index = b'data: %b,"choices":[{"index":' % _encode(self._envelope)[:-1]
        self._after_text = self.plain_text[
            1
        ] + b',"logprobs":null,"finish_reason":null}]%b}\n\n' % (
            b',"usage":null' if job.include_usage else b""
        )
        self._before_first_text = self._before_text(0)
        self._lone_plain_choice = self._open[0] if self._is_plain and len(self._open) == 1 else None

    def whole(self) -> Json:
        """For a run that has ended."""
        choices = [self._whole_choice(generation) for generation in self.run.generations]
        return {
            **self._envelope,
            "object": self.whole_object,
            "choices": choices,
            "usage": self.run.usage(),
        }

    def is_long(self) -> bool:
        """Whether `whole` would hold up other streams."""
        pieces, alternatives = self.run.completion_tokens, self._job.logprobs
        if alternatives is None:
            entries = pieces // _PIECES_PER_ENTRY
        else:
            echoed = self.run.prompt_tokens * self._job.n if self._job.prompts[0].echo else 0
            entries = (pieces + echoed) * (alternatives + 1)
        return entries + len(self.run.generations) > INLINE_ENTRIES

    def opening_events(self) -> bytes:
        return b""

    def events(self) -> bytes:
        """Those that are ready, up to a bound; at the end, the closing ones too."""
        if (lone := self._lone_plain_choice) and not lone.ended:  # the usual case, kept short
            chunks = self._plain_chunks(self._before_first_text, lone.take(PIECES_PER_WRITE))
        else:
            chunks = self._chunks_of_all()
        self.behind = len(chunks) >= PIECES_PER_WRITE
        events = b"".join(chunks)
        return events if events.isascii() else without_line_breaks(events)

    def _chunks_of_all(self) -> list[bytes]:
        chunks: list[bytes] = []
        finished = []
        for generation in self._open:
            if pieces := generation.take(PIECES_PER_WRITE):
                chunks += self._chunks(generation, pieces)
            if generation.ended and not generation.has_pieces():
                chunks.append(self._last_chunk(generation))
                finished.append(generation)
            if len(chunks) >= PIECES_PER_WRITE:
                break
        if finished:
            self._open = [generation for generation in self._open if generation not in finished]
            if not self._open:
                self.done = True
                chunks.append(self._closing_events())
        return chunks

    def _chunks(self, generation: Generation, pieces: Sequence[Piece]) -> list[bytes]:
        if not self._is_plain:
            return [self._chunk(generation, self._piece_fields(p), p.generated) for p in pieces]
        return self._plain_chunks(self._before_text(generation.index), pieces)

    def _before_text(self, index: int) -> bytes:
        return b"%b%d,%b" % (self._before_index, index, self.plain_text[0])

    def _plain_chunks(self, before: bytes, pieces: Sequence[Piece]) -> list[bytes]:
        return [before + _encode(piece.text) + self._after_text for piece in pieces]

    def _last_chunk(self, generation: Generation) -> bytes:
        if generation.finish_reason is None:
            return b""  # it failed, and the error follows
        fields = self._piece_fields(Piece("")) | {"finish_reason": self._reason(generation)}
        return self._chunk(generation, fields, generation.completion_tokens)

    def _closing_events(self) -> bytes:
        events = b""
        if self.run.error:
            events = _event(self.run.error.body())
        elif self._job.include_usage:
            events = _event({**self._envelope, "choices": [], "usage": self.run.usage()})
        return events + b"data: [DONE]\n\n"

    def _chunk(self, generation: Generation, fields: Json, generated: int, **more: Any) -> bytes:
        choice = {"index": generation.index, **fields}
        if self._job.returns_ids and generation.index not in self._introduced:
            self._introduced.add(generation.index)
            choice |= self._prompt_ids(generation)
        chunk = {**self._envelope, "choices": [choice], **more}
        if self._job.usage_in_every_chunk:
            chunk["usage"] = usage_of(len(generation.request.prompt), generated)
        elif self._job.include_usage:
            chunk["usage"] = None
        return _event(chunk)

    def _piece_fields(self, piece: Piece) -> Json:
        scored = piece.token and self._job.logprobs is not None
        fields = self._chunk_text(piece)
        fields |= {"logprobs": self._logprobs([piece]) if scored else None, "finish_reason": None}
        return fields | self._token_ids([piece])

    def _whole_choice(self, generation: Generation) -> Json:
        pieces = generation.take()
        return {
            "index": generation.index,
            **self._whole_text(pieces),
            "logprobs": None if self._job.logprobs is None else self._logprobs(pieces),
            "finish_reason": self._reason(generation),
            **self._token_ids(pieces),
            **(self._prompt_ids(generation) if self._job.returns_ids else {}),
        }

    def _token_ids(self, pieces: Sequence[Piece]) -> Json:
        if not self._job.returns_ids:
            return {}
        return {"token_ids": [p.token.id for p in pieces if p.token and p.generated]}

    def _prompt_ids(self, generation: Generation) -> Json:
        """For a choice, or its first chunk."""
        return {}

    def _reason(self, generation: Generation) -> str | None:
        return generation.finish_reason

    @abstractmethod
    def _whole_text(self, pieces: Sequence[Piece]) -> Json: ...

    @abstractmethod
    def _chunk_text(self, piece: Piece) -> Json: ...

    @abstractmethod
    def _logprobs(self, pieces: Sequence[Piece]) -> Json: ...


def _event(value: Json) -> bytes:
    return b"data: %b\n\n" % _encode(value)


def without_line_breaks(data: bytes) -> bytes:
    for raw, escaped in _LINE_BREAKS:
        data = data.replace(raw, escaped)
    return data
