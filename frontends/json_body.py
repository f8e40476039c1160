"""Reads the JSON that clients really send."""

import json
import re
from typing import Any

import msgspec

from .api_error import ApiError

MAX_NESTING = 64
MAX_CONTAINERS = 200_000  # parsing holds the GIL, and millions would take seconds

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


def parse_body(raw: bytes) -> dict[str, Any]:
    try:
        body = parse_json(raw)
    except ValueError as error:
        raise ApiError(400, f"The request body cannot be read as JSON: {error}.") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The request body must be a JSON object.")
    return body


def parse_json(raw: bytes) -> Any:
    """Raises ValueError unless `raw` is JSON of bounded depth and breadth."""
    brackets = _brackets(raw)
    if brackets > MAX_CONTAINERS and _brackets(_outside_strings(raw)) > MAX_CONTAINERS:
        raise ValueError(f"it holds more than {MAX_CONTAINERS} lists and objects")
    try:
        try:
            value = msgspec.json.decode(raw)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # The slower parser also takes a BOM, UTF-16 and half an emoji.
            value = _without_surrogates(json.loads(raw))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if brackets > MAX_NESTING:
        _check_nesting(value)
    return value


def _brackets(raw: bytes) -> int:
    return raw.count(b"[") + raw.count(b"{")


def _outside_strings(raw: bytes) -> bytes:
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    return b"".join(unescaped.split(b'"')[::2])


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_without_surrogates(item) for item in value]
    if isinstance(value, dict):
        return {_without_surrogates(k): _without_surrogates(v) for k, v in value.items()}
    return value


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (list, dict))
        ]
    if level:
        raise ValueError(_TOO_DEEP)
