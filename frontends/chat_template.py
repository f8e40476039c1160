"""Renders a model's chat template in a sandbox, to the same text as `transformers`."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..errors import HostlessError
from .api_error import bad_field
from .fields import Message
from .messages import template_messages


class ChatTemplate:
    def __init__(self, source: str | None, special_tokens: Mapping[str, str]) -> None:
        """Raises HostlessError if there is no template that can be used."""
        if not source:
            raise HostlessError("the model has no chat template")
        try:
            self._template = _environment().from_string(source)
        except TemplateSyntaxError as error:
            raise HostlessError(
                f"the model's chat template is broken at line {error.lineno} ({error.message})"
            ) from None
        self._variables = {**special_tokens, "tools": None, "documents": None}
        self._developer_role = re.search(r"""["']developer["']""", source) is not None

    def render(self, messages: list[Message]) -> str:
        conversation = template_messages(messages, developer_role=self._developer_role)
        try:
            return self._template.render(
                self._variables, messages=conversation, add_generation_prompt=True
            )
        except Exception as error:  # a template is a program, and may fail in any way
            reason = " ".join(str(error).split())[:500]
            raise bad_field("messages", f"were refused by the chat template: {reason}") from None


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
