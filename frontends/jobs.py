"""Turns a route's JSON body into a job: what to ask of the engine, and how to reply."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import msgspec
from msgspec.structs import replace

from ..nic.engine_info import Limits, TextAssets
from ..ringbuf.records import Request
from . import unsupported
from .api_error import bad_field, no_such_model
from .engine_request import build_request, tokens_to_keep
from .fields import (
    ChatFields,
    CommonFields,
    CompletionFields,
    ConversationFields,
    check_fields,
    present_fields,
    stop_strings,
    valid_defaults,
)
from .grammar import Grammar, GrammarSpec, refuse_conflicts, spec_of
from .prompts import Echo, Given, PromptBuilder, listed_prompts, refuse_hopeless_ids
from .tools.parser import Parser
from .vocabulary import Vocabulary

MAX_CHOICES = 2048  # prompts times n
# Over all choices, where there are several.
MAX_PROMPT_TOKENS = 1 << 24
MAX_REPEATED_TOKENS = 1 << 18  # that `n` makes a reply show again, at no cost to an engine
_COMPLETION_MAX_TOKENS = 16


class Prompt(msgspec.Struct, frozen=True):
    request: Request  # of its first choice
    echo: Echo | None = None


class Job(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    prompts: Sequence[Prompt]
    n: int  # choices for each prompt
    arrived: float = 0.0  # by time.monotonic()
    constraint: GrammarSpec | None
    grammar: Grammar | None = None  # the constraint, once it is compiled

    stop_strings: Sequence[str]
    shows_stop: bool  # the stop string or token is part of the text
    hidden_ids: Set[int]  # tokens that give no text
    new_parser: Callable[[], Parser] | None = None  # None where the text is all content
    shows_reasoning: bool = True
    legacy_calls: bool = False  # it sent `functions`, and expects `function_call`

    stream: bool
    include_usage: bool
    usage_in_every_chunk: bool
    returns_ids: bool
    labels_are_ids: bool  # in logprobs

    @property
    def logprobs(self) -> int | None:
        """How many alternatives to report, or None for no logprobs."""
        return self.prompts[0].request.sampling.logprobs


class JobBuilder:
    """Its methods raise ApiError for a bad request, and may run on several threads at once."""

    def __init__(
        self,
        text: TextAssets,
        model_names: Sequence[str],
        chat_template: str | None = None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.prompts = PromptBuilder(text, chat_template, vocabulary)
        self.vocabulary = self.prompts.vocabulary
        self.model_names = model_names
        self._end_ids = text.end_ids
        self._defaults = valid_defaults(text.sampling_defaults)

    def chat(self, body: Mapping[str, Any], limits: Limits, tenant: str = "") -> Job:
        present = self._defaults | present_fields(body)
        conversation = check_fields(present, ConversationFields)
        fields = check_fields(present, ChatFields)
        self.check_model(fields.model)
        unsupported.refuse_unsupported(present, unsupported.IN_CHAT)
        if fields.top_logprobs and not fields.logprobs:
            raise bad_field("top_logprobs", "needs `logprobs` to be true.")
        plan = self.prompts.plan(present, spec_of(present))
        text = self.prompts.render(conversation, plan)
        constraint = _checked(plan.grammar(text), present)
        cut = tokens_to_keep(fields, limits, 1), fields.truncation_side
        request = build_request(
            fields,
            limits,
            self.prompts.ids("messages", text, limits, conversation.add_special_tokens, *cut),
            tenant=tenant,
            end_ids=self._end_ids,
            prompt_field="messages",
            default_max_tokens=None,
            logprobs=fields.top_logprobs if fields.logprobs else None,
            masked=constraint is not None,
        )
        _check_total("messages", fields.n, len(request.prompt))
        job = self._job(fields, [Prompt(request)], constraint)
        return replace(
            job,
            hidden_ids=job.hidden_ids - plan.shown_ids if plan.shown_ids else job.hidden_ids,
            new_parser=plan.parser(text),
            shows_reasoning=fields.include_reasoning,
            legacy_calls=plan.legacy,
        )

    def completion(self, body: Mapping[str, Any], limits: Limits, tenant: str = "") -> Job:
        present = self._defaults | present_fields(body)
        refuse_hopeless_ids(present, limits)
        fields = check_fields(present, CompletionFields)
        self.check_model(fields.model)
        unsupported.refuse_unsupported(present, unsupported.IN_COMPLETIONS)
        constraint = _checked(spec_of(present), present)
        listed = listed_prompts(fields.prompt)
        if (choices := len(listed) * fields.n) > MAX_CHOICES:
            raise bad_field(
                "prompt", f"and `n` make {choices} choices; a request may have {MAX_CHOICES}."
            )
        prompts, tokens = [], 0
        for index, given in enumerate(listed):
            param = f"prompt[{index}]" if len(listed) > 1 else "prompt"
            prompts.append(self._prompt(fields, limits, tenant, param, given, bool(constraint)))
            tokens += len(prompts[-1].request.prompt)
            _check_total("prompt", fields.n, tokens, shown=fields.echo or fields.return_token_ids)
        return self._job(fields, prompts, constraint)

    def check_model(self, name: str) -> None:
        if name and name not in self.model_names:
            raise no_such_model(name, self.model_names)

    def _prompt(
        self,
        fields: CompletionFields,
        limits: Limits,
        tenant: str,
        param: str,
        given: Given,
        masked: bool,
    ) -> Prompt:
        keep, special = (
            tokens_to_keep(fields, limits, _COMPLETION_MAX_TOKENS),
            fields.add_special_tokens,
        )
        ids = self.prompts.ids(param, given, limits, special, keep, fields.truncation_side)
        logprobs = None if fields.logprobs is False else fields.logprobs
        request = build_request(
            fields,
            limits,
            ids,
            tenant=tenant,
            end_ids=self._end_ids,
            prompt_field=param,
            default_max_tokens=_COMPLETION_MAX_TOKENS,
            logprobs=logprobs,
            score_prompt=fields.echo and logprobs is not None,
            masked=masked,
        )
        if not fields.echo:
            return Prompt(request)
        shown = ids if len(ids) == keep else given
        return Prompt(request, self.prompts.echo(shown, request.score_prompt, special))

    def _job(
        self, fields: CommonFields, prompts: Sequence[Prompt], constraint: GrammarSpec | None
    ) -> Job:
        usage = fields.stream_options
        return Job(
            model=fields.model or self.model_names[0],
            prompts=prompts,
            n=fields.n,
            constraint=constraint,
            stop_strings=stop_strings(fields.stop),
            shows_stop=fields.include_stop_str_in_output,
            hidden_ids=self.vocabulary.special_ids if fields.skip_special_tokens else frozenset(),
            stream=fields.stream,
            include_usage=bool(usage.include_usage),
            usage_in_every_chunk=bool(usage.include_usage and usage.continuous_usage_stats),
            returns_ids=fields.return_token_ids,
            labels_are_ids=fields.return_tokens_as_token_ids,
        )


def _checked(constraint: GrammarSpec | None, present: Mapping[str, Any]) -> GrammarSpec | None:
    if constraint:
        refuse_conflicts(present, constraint)
    return constraint


def _check_total(param: str, n: int, tokens: int, *, shown: bool = False) -> None:
    if n * tokens > MAX_PROMPT_TOKENS:
        complaint = f"makes over {MAX_PROMPT_TOKENS} tokens in all choices together"
    elif shown and (n - 1) * tokens > MAX_REPEATED_TOKENS:
        complaint = f"would be repeated for over {MAX_REPEATED_TOKENS} tokens in the reply"
    else:
        return
    raise bad_field(param, f"{complaint}: lower `n`, or send several requests.")
