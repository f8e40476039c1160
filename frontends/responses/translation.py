"""Turns a Responses request into a chat request, and a chat's complaints back into its terms."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ..api_error import ApiError, bad_field, quoted
from ..fields import check_fields, present_fields
from .conversation import chat_messages
from .fields import Format, ResponsesFields, Tool, ToolChoice, refuse_unsupported

_WITH_LOGPROBS = "message.output_text.logprobs"
_OWN_FIELDS = frozenset((*ResponsesFields.__struct_fields__, "stream_options"))
_NAMED_FIELD = re.compile(r"`([\w.\[\]]+)`")
_OWN_NAMES = [
    (re.compile(r"^messages\b.*"), "input"),
    (re.compile(r"^max_(completion_)?tokens$"), "max_output_tokens"),
    (re.compile(r"^response_format(\.json_schema)?"), "text.format"),
    (re.compile(r"^reasoning_effort$"), "reasoning.effort"),
    (re.compile(r"^verbosity$"), "text.verbosity"),
    (re.compile(r"^(tools\[\d+\])\.function"), r"\1"),
]


class Translation(msgspec.Struct, frozen=True):
    chat: dict[str, Any]
    settings: dict[str, Any]  # what a response repeats of its request


def translate(body: Mapping[str, Any]) -> Translation:
    """Fields that are not the Responses API's own, such as `top_k`, go to the chat as they are."""
    present = present_fields(body)
    refuse_unsupported(present)
    fields = check_fields(present, ResponsesFields)
    format = fields.text.format or Format("text")
    if format.type == "json_schema" and format.name is None:
        format.name = "response"
    if isinstance(fields.tool_choice, ToolChoice) and fields.tool_choice.type == "allowed_tools":
        fields.tool_choice.mode = fields.tool_choice.mode or "auto"
    chat = {name: value for name, value in present.items() if name not in _OWN_FIELDS} | {
        "messages": chat_messages(fields.instructions, fields.input),
        "max_completion_tokens": fields.max_output_tokens,
        "tools": [_tool(tool, f"tools[{index}]") for index, tool in enumerate(fields.tools)],
        "tool_choice": _tool_choice(fields.tool_choice),
        "parallel_tool_calls": fields.parallel_tool_calls,
        "response_format": _response_format(format),
        "verbosity": fields.text.verbosity,
        "reasoning_effort": fields.reasoning.effort,
        "logprobs": bool(fields.top_logprobs) or _WITH_LOGPROBS in fields.include,
        "top_logprobs": fields.top_logprobs,
    }
    settings = {
        "instructions": fields.instructions,
        "max_output_tokens": fields.max_output_tokens,
        "tools": fields.tools,
        "tool_choice": fields.tool_choice,
        "parallel_tool_calls": fields.parallel_tool_calls,
        "text": {"format": format},
        "reasoning": {"effort": fields.reasoning.effort, "summary": None},
        "top_logprobs": fields.top_logprobs,
        "metadata": fields.metadata,
        "previous_response_id": None,
        "background": False,
        "store": False,
        "truncation": "disabled",
    }
    return Translation(chat, settings)


def in_own_terms(error: ApiError) -> ApiError:
    """The error of a translated request, naming the fields that the client sent."""
    if error.param is None:
        return error
    message = _NAMED_FIELD.sub(lambda found: f"`{_own_name(found[1])}`", str(error))
    return ApiError(error.status, message, param=_own_name(error.param), code=error.code)


def _own_name(name: str) -> str:
    for pattern, replacement in _OWN_NAMES:
        name = pattern.sub(replacement, name)
    return name


def _tool(tool: Tool | ToolChoice, path: str) -> dict[str, Any]:
    if tool.type != "function":
        raise bad_field(
            f"{path}.type",
            f"is {quoted(tool.type)}, but only `function` tools are supported.",
            code="unsupported_parameter",
        )
    if tool.name is None:
        raise bad_field(f"{path}.name", "is required.")
    function = msgspec.structs.asdict(tool)
    return {"type": function.pop("type"), "function": function}


def _tool_choice(choice: str | ToolChoice) -> str | dict[str, Any]:
    if isinstance(choice, str):
        return choice
    if choice.type != "allowed_tools":
        return _tool(choice, "tool_choice")
    if not choice.tools:
        raise bad_field("tool_choice.tools", "must name at least one tool.")
    tools = [_tool(tool, f"tool_choice.tools[{index}]") for index, tool in enumerate(choice.tools)]
    return {"type": choice.type, "allowed_tools": {"mode": choice.mode, "tools": tools}}


def _response_format(format: Format) -> dict[str, Any]:
    if format.type != "json_schema":
        return {"type": format.type}
    return {"type": format.type, "json_schema": {"name": format.name, "schema": format.schema}}
