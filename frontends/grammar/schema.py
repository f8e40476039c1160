"""Checks a JSON schema, so that an error names its keyword and place, and none is passed over.

llguidance alone would skip a broken schema that is optional or unused, and name no place.
"""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

from ..api_error import ApiError, bad_field, quoted
from .formats import FORMATS
from .keywords import (
    BOUNDS,
    BY_LOOSE_SPELLING,
    COUNTS,
    DESCRIBE_KEYS,
    HOLD_A_LIST,
    HOLD_A_MAP,
    HOLD_ONE,
    TYPES,
    UNENFORCEABLE,
)

MAX_SCHEMA_BYTES = 1 << 20
MAX_SCHEMA_DEPTH = 100  # objects and arrays; llguidance's reader gives up at 128
MAX_SUBSCHEMAS = 20_000

_LOOK_AROUND = re.compile(r"(?<![\\[])\(\?<?[=!]")


def checked_schema(schema: object, param: str, *, lenient: bool = False) -> dict[str, Any]:
    """A copy of `schema`, which may be JSON text. `lenient` drops a keyword that is at fault."""
    root = _copy(schema, param)
    if root is True:
        root = {}
    if not isinstance(root, dict):
        raise bad_field(param, "must be a JSON schema, which is an object.")
    _check_depth(root, param)
    walk = _Walk(root, param)
    walk.run(lenient)
    # With \u escapes, a further key could spell a declared one again, and replace its value.
    escapes = {"json_allow_general_unicode_escapes": True}
    root["x-guidance"] = {"json_allowed_escapes": 'nrbtf\\"'} if walk.mixes_keys() else escapes
    return root


def _copy(schema: object, param: str) -> Any:
    try:
        text = schema.encode() if isinstance(schema, str) else msgspec.json.encode(schema)
        if len(text) > MAX_SCHEMA_BYTES:
            raise bad_field(param, f"has {len(text)} bytes; the limit is {MAX_SCHEMA_BYTES}.")
        return msgspec.json.decode(text)
    except RecursionError:
        raise _too_deep(param) from None
    except (msgspec.MsgspecError, TypeError, UnicodeError, OverflowError) as error:
        raise bad_field(param, f"is not valid JSON: {error}.") from None


def _check_depth(root: dict[str, Any], param: str) -> None:
    level: list[Any] = [root]
    for _ in range(MAX_SCHEMA_DEPTH):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [value for values in members for value in values if isinstance(value, dict | list)]
        if not level:
            return
    raise _too_deep(param)


def _too_deep(param: str) -> ApiError:
    return bad_field(param, f"is nested more than {MAX_SCHEMA_DEPTH} levels deep: use `$ref`.")


class _Walk:
    """Visits each subschema once, and rewrites in place what llguidance spells otherwise."""

    def __init__(self, root: dict[str, Any], param: str) -> None:
        self._root = root
        self._param = param
        self._waiting = [(root, "#")]
        self._seen = {id(root)}
        self._place = "#"

    def run(self, lenient: bool) -> None:
        # The list grows as it is read, and keeps each node alive, so ids stay unique.
        for node, place in self._waiting:
            self._place = place
            if len(self._waiting) > MAX_SUBSCHEMAS:
                raise bad_field(self._param, f"has more than {MAX_SUBSCHEMAS} subschemas.")
            for keyword in list(node):
                try:
                    self._check(node, keyword, node[keyword])
                except ApiError:
                    if not lenient:
                        raise
                    node.pop(keyword, None)

    def mixes_keys(self) -> bool:
        """Whether an object may have both keys that the schema describes and others."""
        return any(
            node.get("additionalProperties") is not False and node.keys() & DESCRIBE_KEYS
            for node, _ in self._waiting
        )

    def _check(self, node: dict[str, Any], keyword: str, value: Any) -> None:
        if keyword == "$schema" or (value is None and keyword != "const"):
            del node[keyword]  # null means absent, and one dialect reads them all
        elif keyword in UNENFORCEABLE:
            self._require(value in UNENFORCEABLE[keyword], keyword, "cannot be enforced")
            del node[keyword]
        elif keyword in HOLD_A_LIST or (keyword == "items" and isinstance(value, list)):
            filled = isinstance(value, list) and (bool(value) or not keyword.endswith("Of"))
            self._require(filled, keyword, "must be a list of one or more schemas")
            for index, member in enumerate(value):
                self._add(member, keyword, f"{self._place}/{keyword}/{index}")
        elif keyword in HOLD_ONE:
            self._add(value, keyword, f"{self._place}/{keyword}")
        elif keyword in HOLD_A_MAP:
            self._require(isinstance(value, dict), keyword, "must be an object")
            for name, member in value.items():
                self._add(member, keyword, f"{self._place}/{keyword}/{name[:100]}")
        elif keyword == "$ref":
            self._follow(value)
        else:
            self._check_value(node, keyword, value)

    def _check_value(self, node: dict[str, Any], keyword: str, value: Any) -> None:
        if keyword == "type":
            for name in value if isinstance(value, list) and value else [value]:
                self._require(name in TYPES, keyword, f"names no JSON type: {quoted(str(name))}")
        elif keyword == "enum":
            filled = isinstance(value, list) and bool(value)
            self._require(filled, keyword, "must be a list of one or more values")
        elif keyword == "required":
            names = isinstance(value, list) and all(isinstance(name, str) for name in value)
            self._require(names, keyword, "must be a list of names")
        elif keyword == "pattern":
            self._require(isinstance(value, str), keyword, "must be a string")
            complaint = "cannot be enforced, as it looks ahead or behind"
            self._require(not _LOOK_AROUND.search(value), keyword, complaint)
        elif keyword == "format":
            self._require(isinstance(value, str), keyword, "must be a string")
            self._translate_format(node)
        elif keyword in BOUNDS:
            self._require(isinstance(value, int | float), keyword, "must be a number")
        elif keyword in COUNTS:
            whole = type(value) in (int, float) and 0 <= value < 2**32 and value == int(value)
            self._require(whole, keyword, "must be a whole number from 0 to 4294967295")
            node[keyword] = int(value)
            if keyword == "minProperties":  # the model could reach it by repeating a key
                required = node.get("required")
                sure = len(required) if isinstance(required, list) else 0
                complaint = "cannot be enforced beyond one more than the `required` names"
                self._require(value <= sure + 1, keyword, complaint)
        elif (meant := BY_LOOSE_SPELLING.get(keyword.lower().replace("_", ""), keyword)) != keyword:
            raise self._error(keyword, f"is not a keyword: write `{meant}`")

    def _follow(self, reference: object) -> None:
        if not (isinstance(reference, str) and reference.startswith("#")):
            raise self._error("$ref", "must point into this schema, so start with `#`")
        if reference != "#" and not reference.startswith("#/"):
            return  # an `$anchor`, which llguidance finds
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            try:
                is_index = isinstance(target, list) and re.fullmatch("[0-9]{1,9}", name)
                target = target[int(name) if is_index else name]
            except (LookupError, TypeError):
                raise self._error("$ref", f"points to nothing: {quoted(reference)}") from None
        self._add(target, "$ref", reference)

    def _translate_format(self, node: dict[str, Any]) -> None:
        name = node.pop("format")
        known = FORMATS.get(name)
        kind = node.get("type", "string")
        if kind != "string" and not (isinstance(kind, list) and "string" in kind):
            return  # only strings have formats
        if known is None:
            raise self._error("format", f"cannot be enforced for {quoted(name)}: use `pattern`")
        if not known.keys() & node.keys():
            node.update(known)
        elif isinstance(others := node.get("allOf") or [], list):
            node["allOf"] = [*others, dict(known)]

    def _add(self, node: object, keyword: str, place: str) -> None:
        self._require(isinstance(node, dict | bool), keyword, "holds a value that is not a schema")
        if isinstance(node, dict) and id(node) not in self._seen:
            self._seen.add(id(node))
            self._waiting.append((node, place))

    def _require(self, holds: bool, keyword: str, complaint: str) -> None:
        if not holds:
            raise self._error(keyword, complaint)

    def _error(self, keyword: str, complaint: str) -> ApiError:
        return bad_field(
            self._param,
            f"is not a usable schema: `{keyword[:100]}` at {quoted(self._place)} {complaint}.",
            code="invalid_json_schema",
        )
