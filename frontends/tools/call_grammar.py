"""The grammar that holds a reply to the calls that its request allows."""

import re

from ..api_error import bad_field
from ..grammar.spec import GrammarSpec
from .calls import CALL_KEYS
from .habits import Habits
from .offer import Function, Offer

_ANY = "(?s:.*)"
_NO_ARGUMENTS = {"properties": {}, "additionalProperties": False}
_SPACES = r"[ \t\r\n]*"
_BARE_CALL = rf'{_SPACES}\{{{_SPACES}"({"|".join(CALL_KEYS)})"'


def needs_grammar(offer: Offer, answer: GrammarSpec | None) -> bool:
    return offer.required or offer.strict or not offer.parallel or answer is not None


def call_grammar(habits: Habits, offer: Offer, answer: GrammarSpec | None) -> GrammarSpec:
    """Calls; or, unless one is required, `answer` or else free text that calls may follow."""
    format, spell = habits.format if answer is None else habits.format.beside_json(), habits.spell
    parts, calls = {}, []
    for index, (path, function) in enumerate(offer.allowed.items()):
        parts[f"arguments{index}"] = _arguments(function, f"{path}.parameters", offer.required)
        calls.append(format.call_rule(function.name, f"@arguments{index}", spell))
    rules = [
        f"calls: {format.calls_rule('*' if offer.parallel else '', spell)}",
        f"call: {' | '.join(calls)}",
    ]
    starts = ["calls"] if format.mark_is_optional else []
    if offer.required or answer is not None:
        starts.append(f"{spell(format.mark)} calls")
    else:
        starts += ["TEXT?", "text_and_mark calls"]
        rules += _text_rules(habits)
    if answer is not None and not offer.required:
        parts["answer"] = answer
        starts.append("@answer")
    lark = "\n".join([f"start: {' | '.join(starts)}", *rules, ""])
    return GrammarSpec.composed(lark, parts, "functions" if offer.legacy else "tools")


def _text_rules(habits: Habits) -> list[str]:
    """Text in which the parser finds no call, so that none escapes the grammar."""
    mark = habits.format.mark
    text = f"/{_ANY}/ & ~/{_ANY}{re.escape(mark)}{_ANY}/"
    if habits.format.mark_is_optional:
        text += f" & ~/{_BARE_CALL}{_ANY}/"
    if habits.reasoning_tags:  # or the lexer would take the reasoning for this text
        text += f" & ~/{_SPACES}{re.escape(habits.reasoning_tags[0])}{_ANY}/"
    if mark in habits.special_ids:
        return [f"TEXT: {text}", f"text_and_mark: TEXT? {habits.spell(mark)}"]
    return [f"TEXT: {text}", f"text_and_mark[lazy]: TEXT {habits.spell(mark)}"]


def _arguments(function: Function, param: str, required: bool) -> GrammarSpec:
    if not (function.strict or required):
        return GrammarSpec.json_object()
    schema = function.parameters or _NO_ARGUMENTS
    types = schema.get("type") or "object"
    if "object" not in (types if isinstance(types, list) else [types]):
        raise bad_field(param, 'must have the `type` "object", as arguments are one.')
    return GrammarSpec.json_schema(schema | {"type": "object"}, param, lenient=not function.strict)
