"""Turns the API's messages into the ones that chat templates are written for."""

from typing import Any

from .api_error import bad_field, quoted
from .fields import ContentPart, FunctionCall, Message, ToolCall
from .json_body import parse_json


def template_messages(messages: list[Message], *, developer_role: bool) -> list[dict[str, Any]]:
    return [
        _template_message(message, f"messages[{index}]", developer_role)
        for index, message in enumerate(messages)
    ]


def _template_message(message: Message, path: str, developer_role: bool) -> dict[str, Any]:
    role = "system" if message.role == "developer" and not developer_role else message.role
    calls = message.tool_calls or []
    if message.function_call:
        calls = [*calls, ToolCall(message.function_call)]
    reasoning = message.reasoning_content or message.reasoning
    return _without_nulls(
        role=role,
        content=_content(message, f"{path}.content"),
        name=message.name,
        tool_calls=[_tool_call(call) for call in calls] or None,
        tool_call_id=message.tool_call_id,
        reasoning_content=reasoning,
        thinking=reasoning,  # the name that some templates read
    )


def _without_nulls(**entries: Any) -> dict[str, Any]:
    # Templates ask whether a key is there, not whether it holds anything.
    return {key: value for key, value in entries.items() if value is not None}


def _content(message: Message, path: str) -> str:
    content = message.content
    if isinstance(content, list):
        return "".join(_part_text(part, f"{path}[{index}]") for index, part in enumerate(content))
    if content is not None:
        return content
    if message.role in ("system", "developer", "user"):
        raise bad_field(path, f"is required in a {message.role} message.")
    return message.refusal or ""


def _part_text(part: ContentPart | str, path: str) -> str:
    if isinstance(part, str):
        return part
    if part.type not in ("text", "refusal"):
        raise bad_field(f"{path}.type", f"is {quoted(part.type)}, but this model reads only text.")
    text = part.text if part.type == "text" else part.refusal
    if text is None:
        raise bad_field(f"{path}.{part.type}", "is required.")
    return text


def _tool_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.function.name, "arguments": _arguments(call.function)}
    return _without_nulls(id=call.id, type="function", function=function)


def _arguments(call: FunctionCall) -> Any:
    """The API carries arguments as JSON text; templates expect the object."""
    if not isinstance(call.arguments, str) or not call.arguments:
        return call.arguments or {}
    try:
        return parse_json(call.arguments.encode())
    except ValueError:
        return call.arguments  # a call that was cut short must not wedge the chat
