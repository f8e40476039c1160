"""What came back for one streamed request, and when."""

from dataclasses import dataclass, field
from itertools import pairwise

import msgspec

from .sse import Event

MAX_CAUSE_CHARACTERS = 200


class RequestFailedError(Exception):
    """Ends one request. Its text is the cause."""


class PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(msgspec.Struct):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None

    def output(self) -> str | None:
        if self.delta is None:
            return self.text
        return self.delta.content or self.delta.reasoning or self.delta.reasoning_content


class _Chunk(msgspec.Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: object = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


@dataclass(slots=True)
class Reply:
    """Times are seconds on one monotonic clock. A count is None if the server gave none."""

    sent_at: float = 0.0
    ended_at: float = 0.0
    chunk_times: list[float] = field(default_factory=list)  # of the chunks that held text
    first_text: str = ""
    finished: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    failure: str | None = None

    @property
    def time_to_first_token(self) -> float:
        # Special tokens have no text, so a reply of those alone shows only by its end.
        return (self.chunk_times[0] if self.chunk_times else self.ended_at) - self.sent_at

    @property
    def gaps(self) -> list[float]:
        return [later - earlier for earlier, later in pairwise(self.chunk_times)]

    def decode_rate(self, word: str) -> float | None:
        """Tokens a second after the first chunk, of a whole reply whose every token is `word`."""
        if len(self.chunk_times) < 2 or self.output_tokens is None:
            return None
        # A server that falls behind may join tokens, the first ones too.
        later_tokens = self.output_tokens - self.first_text.count(word)
        return later_tokens / (self.chunk_times[-1] - self.chunk_times[0])

    def take(self, event: Event, now: float) -> None:
        chunk = _parse_chunk(event)
        for choice in chunk.choices or ():
            self.take_choice(choice, now)
        if usage := chunk.usage:
            self.input_tokens, self.output_tokens = usage.prompt_tokens, usage.completion_tokens
            if usage.prompt_tokens_details:
                self.cached_tokens = usage.prompt_tokens_details.cached_tokens

    def take_choice(self, choice: Choice, now: float) -> None:
        if text := choice.output():
            self.chunk_times.append(now)
            self.first_text = self.first_text or text
        if choice.finish_reason in ("error", "abort"):
            raise RequestFailedError(f"the reply ended with {choice.finish_reason!r}")
        if choice.finish_reason:
            self.finished = True


def _parse_chunk(event: Event) -> _Chunk:
    if event.name != b"error":
        try:
            chunk = _decode_chunk(event.data)
        except (ValueError, RecursionError):
            raise RequestFailedError(f"malformed chunk: {error_message(event.data)}") from None
        if not chunk.error:
            return chunk
    raise RequestFailedError(f"error event: {error_message(event.data)}")


def error_message(body: bytes) -> str:
    """The message in a server's error, whichever of the usual shapes it has."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        found = body.decode(errors="replace")
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return one_line(str(found))


def one_line(text: str) -> str:
    """Makes a server's text safe to print: short, and with nothing for a terminal to act on."""
    line = " ".join(text.split())[:MAX_CAUSE_CHARACTERS]
    return "".join(character if character.isprintable() else "?" for character in line)
