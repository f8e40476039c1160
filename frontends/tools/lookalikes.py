"""Keeps a constrained answer from passing for a call, and so from escaping a strict schema."""

import dataclasses
from typing import Any

import msgspec

from ..grammar.spec import GrammarSpec
from .calls import ARGUMENT_KEYS
from .formats import MarkedLlama
from .habits import Habits
from .offer import Offer


def kept_apart(habits: Habits, offer: Offer, answer: GrammarSpec) -> tuple[Habits, GrammarSpec]:
    """Models seldom write an optional mark, so it is demanded only where nothing else will do."""
    if offer.required or not (offer.strict and habits.format.mark_is_optional):
        return habits, answer
    if answer.kind == "json_schema":
        schema = msgspec.json.decode(answer.text)
        if _excludes_arguments(schema):
            return habits, answer
        if not any(f'"{key}"' in answer.text for key in ARGUMENT_KEYS):
            banned = dict.fromkeys(ARGUMENT_KEYS, False)
            schema["properties"] = schema.get("properties", {}) | banned
            return habits, dataclasses.replace(answer, text=msgspec.json.encode(schema).decode())
    return msgspec.structs.replace(habits, format=MarkedLlama()), answer


def _excludes_arguments(schema: dict[str, Any]) -> bool:
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return closed and schema.get("properties", {}).keys().isdisjoint(ARGUMENT_KEYS)
