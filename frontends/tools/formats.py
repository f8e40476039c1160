"""The ways in which models write tool calls. Each format can read them, and give their grammar."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from ..grammar.spec import lark_literal
from .calls import SHORT_ID_CHARACTERS, CallReader
from .cursor import Step

Spell = Callable[[str], str]  # a tag as Lark: a special token, or text

_SHORT_ID = f"/[a-zA-Z0-9]{{{SHORT_ID_CHARACTERS}}}/"


class CallFormat(ABC):
    mark: ClassVar[str]  # calls begin with it
    other_tags: ClassVar[tuple[str, ...]] = ()
    mark_is_optional: ClassVar[bool] = False  # for calls that are the whole answer
    short_ids: ClassVar[bool] = False
    one_call_a_turn: ClassVar[bool] = False  # in the conversation that the template is given

    @abstractmethod
    def read(self, calls: CallReader, *, marked: bool) -> Step[None]:
        """Reads what follows the mark."""

    @abstractmethod
    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        """Lark for one call, given the rule for its arguments."""

    @abstractmethod
    def calls_rule(self, more: str, spell: Spell) -> str:
        """Lark for what follows the mark. `more` is how often `call` may come again."""

    def beside_json(self) -> "CallFormat":
        """This format, for a grammar in which the reply may be JSON instead."""
        return self


class Hermes(CallFormat):
    """`<tool_call>{"name": "f", "arguments": {}}</tool_call>`, once for each call. Also Qwen's."""

    mark = "<tool_call>"
    closing = "</tool_call>"
    other_tags = (closing,)

    def read(self, calls: CallReader, *, marked: bool) -> Step[None]:
        cursor = calls.cursor
        yield from calls.object()
        yield from cursor.spaces()
        if (yield from cursor.accept(self.closing)) or cursor.ends_within(self.closing):
            cursor.release()

    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        head = lark_literal(f'\n{{"name": "{name}", "arguments": ')
        return f'{head} {arguments} "}}\\n" {spell(self.closing)}'

    def calls_rule(self, more: str, spell: Spell) -> str:
        return f'call ("\\n" {spell(self.mark)} call){more}' if more else "call"


class Llama(CallFormat):
    """`{"name": "f", "parameters": {}}`, with `;` between calls."""

    mark = "<|python_tag|>"
    mark_is_optional = True
    one_call_a_turn = True

    def read(self, calls: CallReader, *, marked: bool) -> Step[None]:
        yield from calls.object(marked=marked)
        while True:
            yield from calls.cursor.spaces()
            if (yield from calls.cursor.accept(";")):
                calls.cursor.release()
                yield from calls.cursor.spaces()
            if not (yield from calls.cursor.sees("{")):
                return
            yield from calls.object(marked=marked)

    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        head = lark_literal(f'{{"name": "{name}", "parameters": ')
        return f'{head} {arguments} "}}"'

    def calls_rule(self, more: str, spell: Spell) -> str:
        return f'call ("; " call){more}' if more else "call"

    def beside_json(self) -> CallFormat:
        return _LlamaBesideJson()


class _LlamaBesideJson(Llama):
    """The lexer never goes back, so a call must be cut into the same lexemes as the JSON."""

    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        key, value, next_key = (lark_literal(f'"{word}"') for word in ("name", name, "parameters"))
        # While the JSON is still possible, its white space takes these spaces.
        return f'"{{" {key} ":" " "? {value} "," " "? {next_key} ":" " "? {arguments} "}}"'


class MarkedLlama(Llama):
    """For a request whose answer could be mistaken for a call: only the mark makes one."""

    mark_is_optional = False

    def beside_json(self) -> CallFormat:
        return self


class Mistral(CallFormat):
    """`[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "…"}, …]`. It reads the newer form too."""

    mark = "[TOOL_CALLS]"
    other_tags = ("[CALL_ID]", "[ARGS]")
    short_ids = True

    def read(self, calls: CallReader, *, marked: bool) -> Step[None]:
        cursor = calls.cursor
        yield from cursor.spaces()
        if not (yield from cursor.accept("[")):
            name = yield from calls.word()
            if (yield from cursor.accept("[CALL_ID]")):
                yield from calls.word()
            yield from cursor.accept("[ARGS]")
            yield from cursor.spaces()
            yield from calls.call(name.rstrip())
            return
        while True:
            yield from calls.object()
            yield from cursor.spaces()
            if not (yield from cursor.accept(",")):
                break
        if (yield from cursor.accept("]")):
            cursor.release()

    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        head = lark_literal(f'{{"name": "{name}", "arguments": ')
        id = lark_literal(', "id": "') + _SHORT_ID + lark_literal('"')
        return f'{head} {arguments} ({id})? "}}"'

    def calls_rule(self, more: str, spell: Spell) -> str:
        return '" "? "[" call ' + (f'(", " call){more} "]"' if more else '"]"')


class NewerMistral(Mistral):
    """`[TOOL_CALLS]f[ARGS]{}`, once for each call."""

    def call_rule(self, name: str, arguments: str, spell: Spell) -> str:
        id = f"{spell('[CALL_ID]')} {_SHORT_ID}"
        return f"{lark_literal(name)} ({id})? {spell('[ARGS]')} {arguments}"

    def calls_rule(self, more: str, spell: Spell) -> str:
        return f"call ({spell(self.mark)} call){more}" if more else "call"
