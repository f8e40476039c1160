"""Checks the tools that a request offers, and what it lets the model do with them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..api_error import bad_field, quoted
from ..fields import check_fields
from .calls import MAX_NAME_CHARACTERS, NAME_CHARACTER

MAX_TOOLS = 512

_NAME = re.compile(f"{NAME_CHARACTER}{{1,{MAX_NAME_CHARACTERS}}}")


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Tool(msgspec.Struct):
    type: str | None = None
    function: Function | None = None


class _AllowedTools(msgspec.Struct):
    tools: Annotated[list[_Tool], Meta(min_length=1, max_length=MAX_TOOLS)]
    mode: Literal["auto", "required"] = "auto"


class _ToolChoice(_Tool):
    allowed_tools: _AllowedTools | None = None


class _ToolFields(msgspec.Struct):
    tools: Annotated[list[_Tool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice = "auto"
    parallel_tool_calls: bool = True
    functions: Annotated[list[Function], Meta(max_length=MAX_TOOLS)] = []
    function_call: Literal["none", "auto"] | Function = "auto"


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    tools: list[dict[str, Any]]  # as the client wrote them, for the prompt
    allowed: dict[str, Function]  # those that may be called, by their place in the request
    required: bool
    parallel: bool
    legacy: bool

    @property
    def strict(self) -> bool:
        return any(function.strict for function in self.allowed.values())


def _declines_tools(present: Mapping[str, Any]) -> bool:
    if present.get("function_call") == "none" and not present.get("tools"):
        return True
    return present.get("tool_choice") == "none"


def offer_of(present: Mapping[str, Any]) -> Offer | None:
    """None if nothing may be called."""
    if present.keys().isdisjoint(_ToolFields.__struct_fields__) or _declines_tools(present):
        return None
    fields = check_fields(present, _ToolFields)
    if fields.tools and fields.functions:
        raise bad_field("functions", "cannot be used with `tools`: put them all in `tools`.")
    if legacy := bool(fields.functions):
        given = present["functions"]
        functions = {f"functions[{index}]": f for index, f in enumerate(fields.functions)}
    else:
        given = [tool.get("function") for tool in present.get("tools", ())]
        functions = {
            f"tools[{index}].function": _function(tool, f"tools[{index}]")
            for index, tool in enumerate(fields.tools)
        }
    allowed, required, named = _choose(_checked(functions), fields)
    if not allowed:
        return None
    return Offer(
        tools=[{"type": "function", "function": _without_nulls(function)} for function in given],
        allowed=allowed,
        required=required,
        parallel=fields.parallel_tool_calls and not named and not legacy,
        legacy=legacy,
    )


def _function(tool: _Tool, path: str) -> Function:
    if tool.type not in (None, "function"):
        raise bad_field(
            f"{path}.type",
            f"is {quoted(tool.type or '')}, but only `function` tools are supported.",
            code="unsupported_parameter",
        )
    if tool.function is None:
        raise bad_field(f"{path}.function", "is required.")
    return tool.function


def _checked(functions: dict[str, Function]) -> dict[str, Function]:
    first: dict[str, tuple[str, Function]] = {}
    for path, function in functions.items():
        if not _NAME.fullmatch(function.name) or function.name != function.name.strip():
            raise bad_field(
                f"{path}.name",
                f"must be 1 to {MAX_NAME_CHARACTERS} characters, with no quotes, backslashes, "
                "brackets or control characters, and no space at either end.",
            )
        if first.setdefault(function.name, (path, function))[1] != function:
            raise bad_field(f"{path}.name", f"is {quoted(function.name)} in another tool too.")
    return dict(first.values())


def _choose(
    functions: dict[str, Function], fields: _ToolFields
) -> tuple[dict[str, Function], bool, bool]:
    """The functions that may be called, whether one must be, and whether one was named."""
    choice = fields.tool_choice
    if isinstance(fields.function_call, Function):
        return _only([fields.function_call], functions, "function_call"), True, True
    if isinstance(choice, str):
        if choice == "required" and not functions:
            raise bad_field("tool_choice", 'is "required", but there are no `tools`.')
        return functions, choice == "required", False
    if choice.type != "allowed_tools":
        return _only([_function(choice, "tool_choice")], functions, "tool_choice"), True, True
    if choice.allowed_tools is None:
        raise bad_field("tool_choice.allowed_tools", "is required.")
    wanted = [
        _function(tool, f"tool_choice.allowed_tools.tools[{index}]")
        for index, tool in enumerate(choice.allowed_tools.tools)
    ]
    return _only(wanted, functions, "tool_choice"), choice.allowed_tools.mode == "required", False


def _only(
    wanted: list[Function], functions: dict[str, Function], param: str
) -> dict[str, Function]:
    names = {function.name for function in wanted}
    if unknown := names - {function.name for function in functions.values()}:
        raise bad_field(param, f"names {quoted(min(unknown))}, which is not among the tools.")
    return {path: function for path, function in functions.items() if function.name in names}


def _without_nulls(function: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in function.items() if value is not None}
