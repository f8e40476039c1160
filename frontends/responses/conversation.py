"""Turns a request's instructions and input items into the messages of a chat."""

from typing import Any, TypeVar

import msgspec

from ..api_error import bad_field, quoted
from .fields import Item, Part

T = TypeVar("T")
Message = dict[str, Any]

_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")


def chat_messages(instructions: str | None, given: str | list[Item]) -> list[Message]:
    items = [Item(role="user", content=given)] if isinstance(given, str) else given
    messages: list[Message] = []
    for index, item in enumerate(items):
        _add(messages, item, f"input[{index}]")
    if not instructions:
        if not messages:
            raise bad_field("input", "is empty: give a text, or at least one item.")
        return messages
    if messages and messages[0]["role"] in ("system", "developer"):
        # Many templates take one system message, and drop or refuse a second.
        instructions = f"{instructions}\n\n{messages.pop(0)['content']}"
    return [{"role": "system", "content": instructions}, *messages]


def _add(messages: list[Message], item: Item, path: str) -> None:
    match item.type or "message":
        case "message":
            role = _required(item.role, f"{path}.role")
            text = _text(_required(item.content, f"{path}.content"), f"{path}.content")
            if role == "assistant":
                _assistant_turn(messages, "content")["content"] = text
            else:
                messages.append({"role": role, "content": text})
        case "reasoning":
            name = "content" if item.content else "summary"
            if text := _text(item.content or item.summary or "", f"{path}.{name}"):
                turn = _assistant_turn(messages, "reasoning_content", "content", "tool_calls")
                turn["reasoning_content"] = text
        case "function_call":
            function = {"name": _required(item.name, f"{path}.name"), "arguments": item.arguments}
            call = {"id": _required(item.call_id, f"{path}.call_id"), "function": function}
            _assistant_turn(messages).setdefault("tool_calls", []).append(call)
        case "function_call_output":
            id = _required(item.call_id, f"{path}.call_id")
            output = _required(item.output, f"{path}.output")
            if isinstance(output, dict):
                output = msgspec.json.encode(output).decode()
            text = _text(output, f"{path}.output")
            messages.append({"role": "tool", "tool_call_id": id, "content": text})
        case other:
            raise bad_field(
                f"{path}.type",
                f"is {quoted(other)}, but only `message`, `reasoning`, `function_call` and "
                "`function_call_output` items are supported.",
                code="unsupported_parameter",
            )


def _assistant_turn(messages: list[Message], *still_without: str) -> Message:
    """The items of one reply make one message."""
    last = messages[-1] if messages else None
    if last is None or last["role"] != "assistant" or not last.keys().isdisjoint(still_without):
        messages.append({"role": "assistant"})
    return messages[-1]


def _text(content: str | list[Part | str], path: str) -> str:
    if isinstance(content, str):
        return content
    return "".join(_part_text(part, f"{path}[{index}]") for index, part in enumerate(content))


def _part_text(part: Part | str, path: str) -> str:
    if isinstance(part, str):
        return part
    if part.type == "refusal":
        return _required(part.refusal, f"{path}.refusal")
    if part.type not in _TEXT_PARTS:
        raise bad_field(f"{path}.type", f"is {quoted(part.type)}, but this model reads only text.")
    return _required(part.text, f"{path}.text")


def _required(value: T | None, path: str) -> T:
    if value is None:
        raise bad_field(path, "is required.")
    return value
