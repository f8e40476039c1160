"""The fields of each route, with their types and ranges. docs/api.md lists them for users."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from ..ringbuf.records import MAX_LOGIT_BIASES, MAX_TOP_LOGPROBS
from .api_error import ApiError, bad_field

MAX_MESSAGES = 16384
MAX_SALT_CHARACTERS = 1024
_FLOAT32_MAX = 3.4e38

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Bias = Annotated[float, Meta(ge=-100, le=100)]
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]


class SamplingFields(msgspec.Struct, kw_only=True):
    """The fields whose defaults a model may change."""

    temperature: Annotated[float, Meta(ge=0, le=_FLOAT32_MAX)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1)] = 0
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=_FLOAT32_MAX)] = 1.0
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class CommonFields(SamplingFields, kw_only=True):
    model: str = ""
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    min_tokens: Count = 0
    seed: int | None = None
    logit_bias: Annotated[dict[str, Bias], Meta(max_length=MAX_LOGIT_BIASES)] = {}
    stop: str | list[str] = []
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    cache_salt: Annotated[str, Meta(max_length=MAX_SALT_CHARACTERS)] = ""


class ContentPart(msgspec.Struct):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class FunctionCall(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class ToolCall(msgspec.Struct):
    function: FunctionCall
    id: str | None = None


class Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart | str] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None
    audio: None = None


class ChatFields(CommonFields, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1, max_length=MAX_MESSAGES)]
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0


class CompletionFields(CommonFields, kw_only=True):
    prompt: str | list[int | str | list[int]]
    logprobs: TopLogprobs | Literal[False] | None = None
    echo: bool = False


Fields = TypeVar("Fields", bound=SamplingFields)


def present_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    """Null means absent, and 16.0 means 16: some languages have only one kind of number."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in body.items()
        if value is not None
    }


def check_fields(present: Mapping[str, Any], shape: type[Fields]) -> Fields:
    try:
        return msgspec.convert(present, shape)
    except msgspec.ValidationError as error:
        raise _naming_the_field(str(error)) from None


def _naming_the_field(report: str) -> ApiError:
    complaint, _, place = report.rpartition(" - at `$.") if report.endswith("`") else ("", "", "")
    if not complaint:
        complaint, place = report, ""
    path = place.removesuffix("`").replace("[...]", "")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", complaint):
        return bad_field(f"{path}.{missing[1]}".lstrip("."), "is required.")
    complaint = complaint.replace(" | null", "").replace("Invalid enum value", "Unknown value")
    return bad_field(path, f"is not valid: {complaint[0].lower()}{complaint[1:200]}.")
