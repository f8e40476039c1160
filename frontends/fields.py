"""The fields of each route, with their types and ranges. docs/api.md lists them for users."""

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from ..ringbuf.records import MAX_LOGIT_BIASES, MAX_TOP_LOGPROBS
from .api_error import ApiError, bad_field

log = logging.getLogger(__name__)

MAX_MESSAGES = 16384
MAX_STOP_STRINGS = 64
MAX_STOP_CHARACTERS = 1024
MAX_N = 128
MAX_SALT_CHARACTERS = 1024
_FLOAT32_MAX = 3.4e38

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Bias = Annotated[float, Meta(ge=-100, le=100)]
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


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
    continuous_usage_stats: bool | None = None


class CommonFields(SamplingFields, kw_only=True):
    model: str = ""
    n: Annotated[int, Meta(ge=1, le=MAX_N)] = 1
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
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] = 0
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1, le=2**63 - 1)] | None = None
    truncation_side: Literal["left", "right"] = "left"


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


class ConversationFields(msgspec.Struct, kw_only=True):
    """The fields that make a chat's prompt, apart from its tools."""

    messages: Annotated[list[Message], Meta(min_length=1, max_length=MAX_MESSAGES)]
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    add_special_tokens: bool = False  # the template writes them
    chat_template_kwargs: dict[str, Any] = {}
    documents: list[dict[str, str]] = []
    reasoning_effort: Effort | None = None


class ChatFields(CommonFields, kw_only=True):
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    include_reasoning: bool = True


class CompletionFields(CommonFields, kw_only=True):
    prompt: str | list[int | str | list[int]]
    logprobs: TopLogprobs | Literal[False] | None = None
    echo: bool = False
    add_special_tokens: bool = True


Fields = TypeVar("Fields", bound=msgspec.Struct)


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


def valid_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A bad value in the model's files must not fail every request."""
    valid = {}
    for name, value in present_fields(defaults).items():
        if name in SamplingFields.__struct_fields__:
            try:
                check_fields({name: value}, SamplingFields)
                valid[name] = value
            except ApiError as error:
                log.warning("Ignoring a default in generation_config.json: %s", error)
    return valid


def stop_strings(stop: str | list[str]) -> list[str]:
    stops = [text for text in ([stop] if isinstance(stop, str) else stop) if text]
    if len(stops) > MAX_STOP_STRINGS or any(len(text) > MAX_STOP_CHARACTERS for text in stops):
        raise bad_field(
            "stop",
            f"may hold up to {MAX_STOP_STRINGS} strings of {MAX_STOP_CHARACTERS} characters.",
        )
    return stops


def _naming_the_field(report: str) -> ApiError:
    complaint, _, place = report.rpartition(" - at `$.") if report.endswith("`") else ("", "", "")
    if not complaint:
        complaint, place = report, ""
    path = place.removesuffix("`").replace("[...]", "")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", complaint):
        return bad_field(f"{path}.{missing[1]}".lstrip("."), "is required.")
    complaint = complaint.replace(" | null", "").replace("Invalid enum value", "Unknown value")
    return bad_field(path, f"is not valid: {complaint[0].lower()}{complaint[1:200]}.")
