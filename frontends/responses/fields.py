"""The fields of /v1/responses that a chat lacks or spells otherwise. docs/responses.md has all."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..api_error import bad_field
from ..fields import MAX_MESSAGES, Count, TopLogprobs
from ..tools.offer import MAX_TOOLS


class Part(msgspec.Struct):
    type: str = "input_text"
    text: str | None = None
    refusal: str | None = None


class Item(msgspec.Struct):
    """Any kind of input item: a message may leave out its `type`."""

    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part | str] | None = None
    summary: list[Part | str] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | dict[str, Any] | None = None
    output: str | list[Part | str] | dict[str, Any] | None = None


class Tool(msgspec.Struct, omit_defaults=True):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ToolChoice(msgspec.Struct, omit_defaults=True):
    type: str
    name: str | None = None
    mode: Literal["auto", "required"] | None = None
    tools: list[Tool] | None = None


class Format(msgspec.Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None


class Text(msgspec.Struct):
    format: Format | None = None
    verbosity: str | None = None


class ReasoningOptions(msgspec.Struct):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


class ResponsesFields(msgspec.Struct, kw_only=True):
    input: str | Annotated[list[Item], Meta(max_length=MAX_MESSAGES)]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Annotated[list[Tool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: Text = msgspec.field(default_factory=Text)
    reasoning: ReasoningOptions = msgspec.field(default_factory=ReasoningOptions)
    include: list[str] = []
    top_logprobs: TopLogprobs = 0
    metadata: dict[str, str] = {}


_STATELESS = "nothing is stored here, so send the whole conversation in `input`"

# Each with the values that ask for nothing, and the remedy.
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "previous_response_id": (("",), _STATELESS),
    "conversation": (("",), _STATELESS),
    "prompt": ((), "nothing is stored here, so send its text in `instructions`"),
    "background": ((False,), "wait for the reply, or stream it"),
    "truncation": (("disabled",), "shorten `input` yourself"),
    "context_management": (([],), "shorten `input` yourself"),
    "n": ((1,), "use /v1/chat/completions for several choices"),
    "echo": ((False,), "leave it out"),
    "messages": ((), "use `input`"),
    "max_tokens": ((), "use `max_output_tokens`"),
    "max_completion_tokens": ((), "use `max_output_tokens`"),
    "response_format": ((), "use `text.format`"),
    "functions": (([],), "use `tools`"),
    "function_call": ((), "use `tool_choice`"),
    "logprobs": ((False,), "use `top_logprobs` or `include`"),
    "prompt_logprobs": ((), "use /v1/chat/completions"),
    "return_token_ids": ((False,), "use /v1/chat/completions"),
}


def refuse_unsupported(present: Mapping[str, Any]) -> None:
    for name, (neutral, remedy) in _REFUSED.items():
        if name in present and present[name] not in neutral:
            raise bad_field(name, f"is not supported: {remedy}.", code="unsupported_parameter")
