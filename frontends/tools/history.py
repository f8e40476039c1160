"""Puts tools, earlier calls and their results in a form that the model's template will show."""

import hashlib
import json
import re
from collections import deque
from typing import Any

from .calls import SHORT_ID_CHARACTERS
from .formats import Hermes

Turn = dict[str, Any]

_SHORT_ID = re.compile(f"[a-zA-Z0-9]{{{SHORT_ID_CHARACTERS}}}")
_INSTRUCTIONS = """\
You can call these functions:
<tools>
{tools}
</tools>

To call one, write its name and its arguments as JSON between tags, once for each call:
<tool_call>
{{"name": <function name>, "arguments": <JSON object>}}
</tool_call>
Each result comes back between <tool_response> and </tool_response>."""


def with_ids(turns: list[Turn], *, short: bool) -> list[Turn]:
    """Gives each call and result an id, and a `function` message the role that templates know."""
    result = []
    unanswered: deque[str] = deque()
    for place, turn in enumerate(turns):
        if calls := turn.get("tool_calls"):
            ids = [_id(c.get("id"), f"{place}.{index}", short) for index, c in enumerate(calls)]
            unanswered = deque(ids)
            calls = [call | {"id": id} for call, id in zip(calls, ids, strict=True)]
            turn = turn | {"tool_calls": calls}
        if turn["role"] in ("tool", "function"):
            oldest = unanswered.popleft() if unanswered else None
            id = _id(turn.get("tool_call_id") or oldest, str(place), short)
            turn = turn | {"role": "tool", "tool_call_id": id}
        result.append(turn)
    return result


def _id(given: str | None, place: str, short: bool) -> str:
    if given and (not short or _SHORT_ID.fullmatch(given)):
        return given
    # The same for each request of a chat, so that its prefix stays cached.
    return hashlib.sha256((given or place).encode()).hexdigest()[:SHORT_ID_CHARACTERS]


def one_call_a_turn(turns: list[Turn]) -> list[Turn]:
    """Llama's templates refuse a turn with two calls. Each gets its own, before its result."""
    result: list[Turn] = []
    later: dict[str, Turn] = {}
    for turn in turns:
        if turn["role"] != "tool":
            result += later.values()
            later = {}
        elif own_call := later.pop(turn["tool_call_id"], None):
            result.append(own_call)
        calls = turn.get("tool_calls", ())
        if len(calls) < 2:
            result.append(turn)
            continue
        result.append(turn | {"tool_calls": calls[:1]})
        for call in calls[1:]:
            own_call = {"role": "assistant", "content": "", "tool_calls": [call]}
            if later.setdefault(call["id"], own_call) is not own_call:
                result.append(own_call)  # its id is taken, so its result cannot be told apart
    return [*result, *later.values()]


def as_text(turns: list[Turn]) -> list[Turn]:
    """Writes calls into the assistant's words, and results into the user's, as Hermes does."""
    result: list[Turn] = []
    results: list[str] = []
    for turn in turns:
        if turn["role"] in ("tool", "function"):
            results.append(f"<tool_response>\n{turn['content']}\n</tool_response>")
            continue
        if results and turn["role"] == "user":  # some templates demand that roles alternate
            turn = turn | {"content": "\n".join([*results, turn["content"]])}
        elif results:
            result.append({"role": "user", "content": "\n".join(results)})
        results = []
        if calls := turn.get("tool_calls"):
            lines = [f"{Hermes.mark}\n{_json(c['function'])}\n{Hermes.closing}" for c in calls]
            turn = turn | {"content": "\n".join(filter(None, [turn["content"], *lines]))}
            del turn["tool_calls"]
        result.append(turn)
    if results:
        result.append({"role": "user", "content": "\n".join(results)})
    return result


def with_instructions(
    turns: list[Turn], tools: list[dict[str, Any]], *, system_role: bool
) -> list[Turn]:
    """`system_role` is whether a system message may be added to a chat that has none."""
    instructions = _INSTRUCTIONS.format(tools="\n".join(map(_json, tools)))
    first, *rest = turns
    if first["role"] in ("system", "developer"):
        return [first | {"content": f"{first['content']}\n\n{instructions}"}, *rest]
    if system_role or first["role"] != "user":
        return [{"role": "system", "content": instructions}, *turns]
    return [first | {"content": f"{instructions}\n\n{first['content']}"}, *rest]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
