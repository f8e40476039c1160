"""What tools and reasoning mean for one request: its prompt, its grammar and its parser."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..grammar.spec import GrammarSpec
from . import history
from .call_grammar import call_grammar, needs_grammar
from .habits import Habits
from .history import Turn
from .lookalikes import kept_apart
from .offer import Offer
from .parser import Calling, Parser, Thinking

_PROMPT_TAIL_CHARACTERS = 64


class OutputPlan:
    def __init__(
        self,
        habits: Habits,
        offer: Offer | None,
        answer: GrammarSpec | None,
        *,
        continued: str | None,
    ) -> None:
        if offer and answer:
            habits, answer = kept_apart(habits, offer, answer)
        self._habits = habits
        self._offer = offer
        self._answer = answer
        self._continued = continued
        self.legacy = bool(offer and offer.legacy)
        self.template_tools: list[dict[str, Any]] | None = (
            offer.tools if offer and habits.shows_tools else None
        )
        self.shown_ids = frozenset(
            id
            for tag, id in habits.special_ids.items()
            if offer or tag in (habits.reasoning_tags or ())
        )

    def conversation(self, turns: list[Turn]) -> list[Turn]:
        """The messages to render. With tools on offer, no tool, call or result is left out."""
        habits, offer = self._habits, self._offer
        if not offer and not any("tool_calls" in turn for turn in turns):
            return turns
        if habits.has_own_format and habits.shows_calls:
            turns = history.with_ids(turns, short=habits.format.short_ids)
            if habits.format.one_call_a_turn:
                turns = history.one_call_a_turn(turns)
        elif offer:
            turns = history.as_text(turns)
        if offer and not habits.shows_tools:
            turns = history.with_instructions(turns, offer.tools, system_role=habits.takes_any_role)
        return turns

    def grammar(self, prompt_text: str) -> GrammarSpec | None:
        spec = self._answer
        if self._offer and needs_grammar(self._offer, spec):
            spec = call_grammar(self._habits, self._offer, spec)
        thinking = self._thinking(prompt_text)
        return spec.after(thinking.opening, thinking.closing) if spec and thinking else spec

    def parser(self, prompt_text: str) -> Callable[[], Parser] | None:
        """None if the reply is plain text."""
        thinking, calling = self._thinking(prompt_text), None
        if self._offer:
            names = frozenset(function.name for function in self._offer.allowed.values())
            after_text = self._answer is None or self._offer.required
            calling = Calling(self._habits.format, names, after_text)
        return partial(Parser, thinking, calling) if thinking or calling else None

    def _thinking(self, prompt_text: str) -> Thinking | None:
        if self._habits.reasoning_tags is None:
            return None
        opening, closing = self._habits.reasoning_tags
        tail = prompt_text[-_PROMPT_TAIL_CHARACTERS:].rstrip()
        if tail.endswith(opening):
            return Thinking(None, closing)
        if self._continued:
            is_open = self._continued.rfind(opening) > self._continued.rfind(closing)
            return Thinking(None, closing) if is_open else None
        # A template turns thinking off by writing an empty pair of tags.
        return None if tail.endswith(closing) else Thinking(opening, closing)
