"""The one way from a request's text to its token ids, for every route."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from ..errors import HostlessError
from ..nic.engine_info import Limits, TextAssets
from .api_error import bad_field
from .chat_template import ChatTemplate, check_template
from .detokenizer import Detokenizer
from .engine_request import too_long
from .fields import ConversationFields
from .fleet.limits import context_tokens
from .grammar import GrammarSpec
from .messages import template_messages
from .tools.dialect import Dialect
from .tools.plan import OutputPlan
from .vocabulary import Vocabulary

log = logging.getLogger(__name__)

_ALWAYS_TOKENIZED_CHARACTERS = 1 << 18
_ALWAYS_CHECKED_IDS = 1 << 18

Given = str | list[int]
TextOrIds = TypeVar("TextOrIds", str, list[int])


class Echo(msgspec.Struct, frozen=True):
    text: str
    token_starts: Sequence[int]  # may be empty unless the prompt is scored


class _ToolTemplate(NamedTuple):
    template: ChatTemplate
    dialect: Dialect


class PromptBuilder:
    """Its methods raise ApiError for a bad request, and may run on several threads at once."""

    def __init__(
        self,
        text: TextAssets,
        chat_template: str | None = None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        """A broken `chat_template` raises HostlessError. The model's own fails only chats."""
        if chat_template is not None:
            check_template(chat_template)
        source = chat_template or text.chat_template
        self.vocabulary = vocabulary or Vocabulary(text)
        self._dialect = Dialect.of(source, self.vocabulary)
        self._template: ChatTemplate | str  # or why there is none
        try:
            self._template = ChatTemplate(source, text.special_tokens)
        except HostlessError as error:
            self._template = str(error)
            log.warning("Only /v1/completions will work without --chat-template: %s.", error)
        self._for_tools = None if chat_template else _tool_template(text, self.vocabulary)

    def plan(self, present: Mapping[str, Any], answer: GrammarSpec | None) -> OutputPlan:
        """As `Dialect.plan`, for the template that `render` will use."""
        if self._for_tools:
            plan = self._for_tools.dialect.plan(present, answer)
            if plan.template_tools:
                return plan
        return self._dialect.plan(present, answer)

    def render(self, fields: ConversationFields, plan: OutputPlan) -> str:
        template, dialect = self._template, self._dialect
        if self._for_tools and plan.template_tools:
            template, dialect = self._for_tools
        if isinstance(template, str):
            remedy = "Use /v1/completions, or start the server with --chat-template."
            raise bad_field("messages", f"cannot be used: {template}. {remedy}")
        reasons = dialect.habits.reasoning_tags is not None
        variables = _variables(template, fields, reasons) | {"tools": plan.template_tools}
        messages = template_messages(fields.messages, developer_role=template.knows_developer_role)
        render = template.render_open if fields.continue_final_message else template.render
        return render(plan.conversation(messages), variables)

    def ids(
        self,
        param: str,
        prompt: Given,
        limits: Limits,
        add_special_tokens: bool,
        keep: int | None,
        cut_side: str,
    ) -> list[int]:
        """With `keep`, it has no more tokens than that."""
        if isinstance(prompt, str):
            if len(prompt) > _ALWAYS_TOKENIZED_CHARACTERS:
                prompt = self._worth_tokenizing(param, prompt, limits, keep, cut_side)
            prompt = self.vocabulary.encode(prompt, add_special_tokens=add_special_tokens)
        return prompt if keep is None else _cut(prompt, keep, cut_side)

    def _worth_tokenizing(
        self, param: str, text: str, limits: Limits, keep: int | None, cut_side: str
    ) -> str:
        """Tokenizing takes a hundred times the text's memory, so a hopeless text is spared it."""
        longest = self.vocabulary.longest_token
        if keep is not None and keep <= context_tokens(limits):
            # With a margin, since tokens near the cut may come out otherwise.
            return _cut(text, keep * longest + _ALWAYS_TOKENIZED_CHARACTERS, cut_side)
        if (fewest := len(text) // longest) > context_tokens(limits):
            raise too_long(
                param, f"its {len(text)} characters make at least {fewest} tokens", limits
            )
        return text

    def echo(self, prompt: Given, scored: bool, add_special_tokens: bool) -> Echo:
        vocabulary = self.vocabulary
        if isinstance(prompt, str):
            if not scored:
                return Echo(prompt, ())
            return Echo(
                prompt, vocabulary.token_starts(prompt, add_special_tokens=add_special_tokens)
            )
        detokenizer = Detokenizer(vocabulary, hidden=frozenset())
        text, starts = "", []
        for id in prompt:
            starts.append(len(text))
            text += detokenizer.add(id)
        return Echo(text, starts)


def refuse_hopeless_ids(present: Mapping[str, Any], limits: Limits) -> None:
    """Before their types are checked, which holds the GIL for long if they are millions."""
    ids = present.get("prompt")
    if not isinstance(ids, list) or "truncate_prompt_tokens" in present:
        return
    if len(ids) > max(_ALWAYS_CHECKED_IDS, context_tokens(limits)) and isinstance(ids[0], int):
        raise too_long("prompt", f"it has {len(ids)} tokens", limits)


def listed_prompts(prompt: str | list[int | str | list[int]]) -> Sequence[Given]:
    if isinstance(prompt, str):
        return [prompt]
    kinds = set(map(type, prompt))
    if kinds <= {int}:
        return [cast(list[int], prompt)]
    if int in kinds:
        raise bad_field("prompt", "mixes token ids with prompts: give each prompt its own list.")
    return cast(list[Given], prompt)


def _tool_template(text: TextAssets, vocabulary: Vocabulary) -> _ToolTemplate | None:
    if not text.tool_template:
        return None
    try:
        template = ChatTemplate(text.tool_template, text.special_tokens)
    except HostlessError as error:
        log.warning("Ignoring the `tool_use` template: %s.", error)
        return None
    return _ToolTemplate(template, Dialect.of(text.tool_template, vocabulary))


def _cut(prompt: TextOrIds, keep: int, side: str) -> TextOrIds:
    return prompt[-keep:] if side == "left" else prompt[:keep]


def _variables(template: ChatTemplate, fields: ConversationFields, reasons: bool) -> dict[str, Any]:
    if fields.continue_final_message and fields.add_generation_prompt:
        raise bad_field("continue_final_message", "needs `add_generation_prompt` to be false.")
    template.check_variables(fields.chat_template_kwargs)
    if fields.documents and not template.mentions("documents"):
        raise _not_read("documents")
    opens_a_turn = fields.add_generation_prompt is not False and not fields.continue_final_message
    return {
        **_effort_variables(template, fields.reasoning_effort, reasons),
        **fields.chat_template_kwargs,
        "documents": fields.documents or None,
        "add_generation_prompt": opens_a_turn,
    }


def _effort_variables(
    template: ChatTemplate, effort: str | None, reasons: bool
) -> Mapping[str, Any]:
    if effort is None:
        return {}
    variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    if any(map(template.mentions, variables)):
        return variables
    if effort == "none" and not reasons:
        return {}
    raise _not_read("reasoning_effort")


def _not_read(param: str) -> HostlessError:
    complaint = "is not supported by this model's chat template: leave it out."
    return bad_field(param, complaint, code="unsupported_parameter")
