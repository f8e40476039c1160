"""What a model's chat template says about how the model calls tools and reasons."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ..grammar.spec import GrammarSpec
from ..vocabulary import Vocabulary
from .formats import CallFormat, Hermes, Llama, Mistral, NewerMistral
from .habits import Habits
from .offer import offer_of
from .plan import OutputPlan

_REASONING_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_STATEMENT_ON_TOOLS = re.compile(r"\{%[^%]*?(?<![\w.<\"'/])tools\b")


class Dialect(msgspec.Struct, frozen=True):
    habits: Habits

    @classmethod
    def of(cls, template_source: str | None, vocabulary: Vocabulary) -> "Dialect":
        source = _COMMENT.sub("", template_source or "")
        own = _format_of(source)
        format = own or Hermes()
        reasoning_tags = next((tags for tags in _REASONING_TAGS if tags[1] in source), None)
        tags = (format.mark, *format.other_tags, *(reasoning_tags or ()))
        return cls(
            Habits(
                format=format,
                shows_tools=bool(own and _STATEMENT_ON_TOOLS.search(source)),
                shows_calls=re.search(r"\btool_calls\b", source) is not None,
                has_own_format=own is not None,
                takes_any_role="raise_exception" not in source,
                reasoning_tags=reasoning_tags,
                special_ids=_special_ids(tags, vocabulary),
            )
        )

    def plan(self, present: Mapping[str, Any], answer: GrammarSpec | None) -> OutputPlan:
        """Raises ApiError for a bad tool field. `answer` constrains a reply that is no call."""
        return OutputPlan(
            self.habits,
            offer_of(present),
            answer,
            continued=_continued_text(present),
        )


def _format_of(source: str) -> CallFormat | None:
    text = source.replace('\\"', '"')
    if Mistral.mark in text:
        return NewerMistral() if "[ARGS]" in text else Mistral()
    # Other families put XML between the same tags.
    if (
        Hermes.mark in text
        and '"arguments"' in text
        and not re.search("<function=|<arg_key>", text)
    ):
        return Hermes()
    if "<|start_header_id|>" in text and '"parameters"' in text:
        return Llama()
    return None


def _special_ids(tags: tuple[str, ...], vocabulary: Vocabulary) -> dict[str, int]:
    spellings = {tag: vocabulary.encode(tag, add_special_tokens=False) for tag in tags}
    return {tag: ids[-1] for tag, ids in spellings.items() if ids and _is(tag, ids[-1], vocabulary)}


def _is(tag: str, id: int, vocabulary: Vocabulary) -> bool:
    return id in vocabulary.special_ids and vocabulary.token_bytes(id).strip() == tag.encode()


def _continued_text(present: Mapping[str, Any]) -> str | None:
    """The message that the reply goes on with, if it does."""
    messages = present.get("messages")
    if not (present.get("continue_final_message") and isinstance(messages, list) and messages):
        return None
    return str(messages[-1].get("content") if isinstance(messages[-1], dict) else "")
