"""What a reply must look like, checked for size and not yet compiled. It needs no tokenizer."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import msgspec

from ..api_error import ApiError, bad_field
from .schema import MAX_SCHEMA_BYTES, checked_schema

MAX_REGEX_CHARACTERS = 32_768
MAX_CHOICES = 10_000
MAX_TOTAL_CHARACTERS = 2 * MAX_SCHEMA_BYTES  # a grammar with all its parts

# Between two JSON tokens: room for any pretty printer's output, but not for endless padding.
BOUNDED_WHITESPACE = r" |\r?\n[ \t]{0,40}"
_LITERAL_OR_REFERENCE = re.compile(r'"(?:\\.|[^"\\])*"|/(?:\\.|[^/\\])+/|@([\w-]+)')


@dataclass(frozen=True)
class GrammarSpec:
    kind: Literal["json_schema", "regex", "lark", "gbnf_or_lark", "reasoning"]
    text: str
    param: str = field(compare=False)  # the field to blame
    parts: tuple["GrammarSpec", ...] = ()

    def __post_init__(self) -> None:
        if self.characters > MAX_TOTAL_CHARACTERS:
            raise _too_long(self.param, self.characters, MAX_TOTAL_CHARACTERS)

    @classmethod
    def json_schema(
        cls,
        schema: object,
        param: str,
        *,
        whitespace: str = BOUNDED_WHITESPACE,
        lenient: bool = False,
    ) -> "GrammarSpec":
        """`whitespace` is a regex for what may stand between tokens.

        `lenient` enforces what can be enforced, and passes over the rest.
        """
        checked = checked_schema(schema, param, lenient=lenient)
        checked["x-guidance"].update(
            whitespace_flexible=False, whitespace_pattern=whitespace or None, lenient=lenient
        )
        return cls("json_schema", msgspec.json.encode(checked).decode(), param)

    @classmethod
    def json_object(cls) -> "GrammarSpec":
        return cls.json_schema({"type": "object"}, "response_format")

    @classmethod
    def regex(cls, pattern: str, param: str) -> "GrammarSpec":
        if len(pattern) > MAX_REGEX_CHARACTERS:
            raise _too_long(param, len(pattern), MAX_REGEX_CHARACTERS)
        if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
            raise bad_field(param, "ends in a backslash that escapes nothing.")
        return cls("regex", pattern, param)

    @classmethod
    def choice(cls, options: Sequence[str], param: str) -> "GrammarSpec":
        if not 0 < len(options) <= MAX_CHOICES:
            raise bad_field(param, f"has {len(options)} choices; give 1 to {MAX_CHOICES}.")
        literals = " | ".join(map(lark_literal, dict.fromkeys(options)))
        return cls("lark", f"start: CHOICE\nCHOICE: {literals}", param)

    @classmethod
    def lark(cls, text: str, param: str) -> "GrammarSpec":
        return cls("lark", text, param)

    @classmethod
    def composed(cls, text: str, parts: Mapping[str, "GrammarSpec"], param: str) -> "GrammarSpec":
        """Lark in which `@name` stands for `parts[name]`."""

        def resolve(found: re.Match[str]) -> str:
            return parts[found[1]].reference if found[1] in parts else found[0]

        return cls("lark", _LITERAL_OR_REFERENCE.sub(resolve, text), param, tuple(parts.values()))

    def after(self, opening: str | None, closing: str) -> "GrammarSpec":
        """Free reasoning up to `closing`, then this constraint.

        With no `opening` the prompt has opened it. Otherwise the model may open it, or not reason.
        """
        return GrammarSpec("reasoning", json.dumps([opening, closing]), self.param, (self,))

    @cached_property
    def name(self) -> str:
        """Equal only for equal specs."""
        described = json.dumps([self.kind, self.text, [part.name for part in self.parts]])
        return "g" + hashlib.blake2b(described.encode(), digest_size=16).hexdigest()

    @property
    def reference(self) -> str:
        """Stands for this spec in a Lark rule."""
        return f"@{self.name}"

    @property
    def characters(self) -> int:
        return len(self.text) + sum(part.characters for part in self.parts)


def lark_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _too_long(param: str, characters: int, limit: int) -> ApiError:
    return bad_field(param, f"has {characters} characters; the limit is {limit}.")
