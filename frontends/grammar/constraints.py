"""Finds a request's constraint among OpenAI's and vLLM's fields."""

import re
from collections.abc import Mapping
from typing import Any

from ..api_error import bad_field, quoted
from .spec import BOUNDED_WHITESPACE, GrammarSpec

MAX_GRAMMAR_CHARACTERS = 1 << 18
MAX_WHITESPACE_PATTERN_CHARACTERS = 256

_KINDS = ("json", "regex", "choice", "grammar")
_OPTIONS = ("disable_any_whitespace", "whitespace_pattern")
# `disable_fallback` is about vLLM's choice among its engines for grammars; there is one here.
_WITHOUT_EFFECT = ("disable_fallback", "_backend", "_backend_was_auto")

_SPACE = r"(?:[ \t\r\n]|\\[ trn]|\\x(?:20|09|0[aAdD]))"
_ONLY_WHITESPACE = re.compile(rf"(?:{_SPACE}|\[{_SPACE}+\]|[()|?*+]|\{{[0-9]+(?:,[0-9]*)?\}})*")


def spec_of(present: Mapping[str, Any]) -> GrammarSpec | None:
    """The request's one constraint, if it has any."""
    outputs = _object(present.get("structured_outputs", {}), "structured_outputs")
    asked = [
        *_in_response_format(_object(present.get("response_format", {}), "response_format")),
        *_in_structured_outputs(outputs),
        *((k, present[f"guided_{k}"], f"guided_{k}") for k in _KINDS if f"guided_{k}" in present),
    ]
    if not asked:
        return None
    if len(asked) > 1:
        raise bad_field(asked[1][2], f"and `{asked[0][2]}` both constrain the reply: send one.")
    kind, value, param = asked[0]
    if kind == "json":
        return GrammarSpec.json_schema(value, param, whitespace=_whitespace(present, outputs))
    if kind == "choice":
        if not isinstance(value, list) or not all(isinstance(option, str) for option in value):
            raise bad_field(param, "must be a list of strings.")
        return GrammarSpec.choice(value, param)
    if not isinstance(value, str):
        raise bad_field(param, "must be a string.")
    if kind == "regex":
        return GrammarSpec.regex(value, param)
    if not 0 < len(value) <= MAX_GRAMMAR_CHARACTERS:
        raise bad_field(param, f"has {len(value)} characters; give 1 to {MAX_GRAMMAR_CHARACTERS}.")
    return GrammarSpec("gbnf_or_lark", value, param)


def refuse_conflicts(present: Mapping[str, Any], spec: GrammarSpec) -> None:
    """These forbid the end token, and a complete reply can have nothing else."""
    for name in ("ignore_eos", "min_tokens"):
        if present.get(name):
            raise bad_field(
                name, f"cannot be used with `{spec.param}`, which decides where the reply ends."
            )


def _in_response_format(wanted: Mapping[str, Any]) -> list[tuple[str, Any, str]]:
    kind = wanted.get("type", None if wanted else "text")
    if kind == "text":
        return []
    if kind == "json_object":  # llama.cpp's clients put a schema here
        return [("json", wanted.get("schema", {"type": "object"}), "response_format")]
    if kind != "json_schema":
        raise bad_field("response_format.type", 'must be "text", "json_object" or "json_schema".')
    if "json_schema" not in wanted:
        raise bad_field("response_format.json_schema", "is required.")
    described = _object(wanted["json_schema"], "response_format.json_schema")
    if "schema" not in described:
        raise bad_field("response_format.json_schema.schema", "is required.")
    return [("json", described["schema"], "response_format.json_schema.schema")]


def _in_structured_outputs(outputs: Mapping[str, Any]) -> list[tuple[str, Any, str]]:
    asked = []
    for name, value in outputs.items():
        param = f"structured_outputs.{name}"
        if name in _KINDS:
            asked.append((name, value, param))
        elif name == "json_object" and value is True:
            asked.append(("json", {"type": "object"}, param))
        elif value is not False and name not in (*_OPTIONS, *_WITHOUT_EFFECT):
            raise bad_field(
                "structured_outputs",
                f"has {quoted(name)}, which is not supported with that value: leave it out.",
                code="unsupported_parameter",
            )
    return asked


def _whitespace(present: Mapping[str, Any], outputs: Mapping[str, Any]) -> str:
    if outputs.get("disable_any_whitespace"):
        return ""
    param, pattern = "structured_outputs.whitespace_pattern", outputs.get("whitespace_pattern")
    if pattern is None:
        param, pattern = "guided_whitespace_pattern", present.get("guided_whitespace_pattern")
    if pattern is None:
        return BOUNDED_WHITESPACE
    short = isinstance(pattern, str) and len(pattern) <= MAX_WHITESPACE_PATTERN_CHARACTERS
    if not (short and _ONLY_WHITESPACE.fullmatch(pattern)):
        raise bad_field(
            param,
            f"must be a regex of at most {MAX_WHITESPACE_PATTERN_CHARACTERS} characters over "
            r"spaces, \t, \r and \n alone.",
        )
    return str(pattern)


def _object(value: object, param: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise bad_field(param, "must be an object.")
    return {name: member for name, member in value.items() if member is not None}
