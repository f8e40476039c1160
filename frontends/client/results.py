"""What `LLM` returns. These are public: fields may be added, and none renamed or removed."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Logprob:
    token_id: int
    token: str
    logprob: float
    top_logprobs: tuple["Logprob", ...] = ()  # the likeliest tokens at its place, likeliest first


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """Of all of a prompt's outputs together."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    reasoning_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    """One reply to a prompt."""

    text: str
    token_ids: tuple[int, ...]  # all that were generated, the one that ended the reply too
    finish_reason: Literal["stop", "length", "tool_calls"]
    logprobs: tuple[Logprob, ...] | None  # one for each of `token_ids`, if asked for
    tool_calls: tuple[ToolCall, ...]
    reasoning: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A prompt or conversation, and its `n` outputs."""

    prompt: str | None  # None for token ids and for a conversation
    prompt_token_ids: tuple[int, ...]
    # With `echo` and `logprobs`, one for each prompt token. Nothing predicts the first: it is None.
    prompt_logprobs: tuple[Logprob | None, ...] | None
    outputs: tuple[Output, ...]
    usage: Usage

    @property
    def text(self) -> str:
        """Of the first output."""
        return self.outputs[0].text
