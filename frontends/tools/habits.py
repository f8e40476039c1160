"""The facts about a model and its template that decide how tools and reasoning are handled."""

import msgspec

from ..grammar.spec import lark_literal
from .formats import CallFormat


class Habits(msgspec.Struct, frozen=True, kw_only=True):
    format: CallFormat
    has_own_format: bool  # or else the model is taught the Hermes format
    shows_tools: bool  # whether the template writes `tools`, asking for that format
    shows_calls: bool  # whether it writes earlier calls, in any format
    takes_any_role: bool
    reasoning_tags: tuple[str, str] | None
    special_ids: dict[str, int]  # the tags that are special tokens

    def spell(self, tag: str) -> str:
        """The tag in Lark."""
        return f"<[{self.special_ids[tag]}]>" if tag in self.special_ids else lark_literal(tag)
