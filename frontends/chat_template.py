"""Renders a model's chat template in a sandbox, to the same text as `transformers`."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..errors import HostlessError
from .api_error import bad_field, quoted

_CONTINUATION_MARK = "HOSTLESS_CONTINUES_HERE"
# The request's own fields set these, after checks that a variable would bypass.
_SET_BY_FIELDS = frozenset(
    ["messages", "tools", "documents", "add_generation_prompt", "continue_final_message"]
)

TemplateMessages = Sequence[Mapping[str, Any]]


class ChatTemplate:
    def __init__(self, source: str | None, special_tokens: Mapping[str, str]) -> None:
        """Raises HostlessError if there is no template that can be used."""
        if not source:
            raise HostlessError("the model has no chat template")
        self._template = _compile(source, "the model's chat template")
        # Jinja copies these for each chat, and its own chain of maps is slow to copy.
        self._template.globals = dict(self._template.globals)
        self._variables = {**special_tokens, "tools": None, "documents": None}
        self._words = frozenset(re.findall(r"\w+", source))
        self.knows_developer_role = re.search(r"""["']developer["']""", source) is not None

    def mentions(self, variable: str) -> bool:
        return variable in self._words

    def check_variables(self, variables: Mapping[str, Any]) -> None:
        """A client's variables are data: they replace neither the chat nor a function."""
        for name in variables:
            if name in _SET_BY_FIELDS:
                complaint = f"cannot set {quoted(name)}: use the request's field of that name."
            elif name == "chat_template" or name in self._template.environment.globals:
                complaint = f"cannot set {quoted(name)}: that name is the server's."
            else:
                continue
            raise bad_field("chat_template_kwargs", complaint)

    def render(self, messages: TemplateMessages, variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render({**self._variables, **variables, "messages": messages})
        except Exception as error:  # a template is a program, and may fail in any way
            reason = " ".join(str(error).split())[:500]
            raise bad_field("messages", f"were refused by the chat template: {reason}") from None

    def render_open(self, messages: TemplateMessages, variables: Mapping[str, Any]) -> str:
        """Up to the end of the last message's content, so that the model goes on with it."""
        *earlier, last = messages
        marked = {**last, "content": f"{last['content']}{_CONTINUATION_MARK} "}
        text, mark, rest = self.render([*earlier, marked], variables).rpartition(_CONTINUATION_MARK)
        if not mark:
            raise bad_field(
                "continue_final_message", "cannot be used: the chat template drops that message."
            )
        # A template that trims the space behind the mark would have trimmed the message too.
        return text if rest.startswith(" ") else text.rstrip()


def check_template(source: str) -> None:
    """Raises HostlessError unless the text of --chat-template can be used."""
    if not source.strip():
        raise HostlessError("--chat-template is empty; give a Jinja template, or a file with one.")
    try:
        _compile(source, "--chat-template")
    except HostlessError as error:
        raise HostlessError(f"{error}; mend it, or leave it out to use the model's.") from None


def _compile(source: str, name: str) -> Template:
    try:
        return _environment().from_string(source)
    except TemplateSyntaxError as error:
        raise HostlessError(f"{name} is broken at line {error.lineno} ({error.message})") from None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only renders them."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_format_now)
    return environment


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    # Jinja's own filter sorts keys and escapes HTML, which no model was trained on.
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _format_now(format: str) -> str:
    return datetime.now().strftime(format)
