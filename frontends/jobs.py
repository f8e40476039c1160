"""Turns a route's JSON body into a job: what to ask of the engine, and how to reply."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from ..errors import HostlessError
from ..nic.engine_info import Limits, TextAssets
from ..ringbuf.records import Request
from . import unsupported
from .api_error import ApiError, bad_field, quoted
from .chat_template import ChatTemplate
from .detokenizer import Detokenizer
from .engine_request import build_request, too_long
from .fields import (
    ChatFields,
    CommonFields,
    CompletionFields,
    SamplingFields,
    check_fields,
    present_fields,
)
from .fleet.limits import context_tokens
from .vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_STOP_STRINGS = 64
MAX_STOP_CHARACTERS = 1024
_COMPLETION_MAX_TOKENS = 16
_ALWAYS_TOKENIZED_CHARACTERS = 1 << 18


class Echo(msgspec.Struct, frozen=True):
    text: str
    token_starts: Sequence[int]  # may be empty unless the prompt is scored


class Job(msgspec.Struct, frozen=True, kw_only=True):
    request: Request
    model: str
    stop_strings: Sequence[str]
    stream: bool
    include_usage: bool
    echo: Echo | None


class JobBuilder:
    """Its methods raise ApiError for a bad request, and may run on several threads at once."""

    def __init__(self, text: TextAssets, model_names: Sequence[str]) -> None:
        self.vocabulary = Vocabulary(text)
        self.model_names = model_names
        self._end_ids = text.end_ids
        self._defaults = _valid_defaults(text.sampling_defaults)
        self._template: ChatTemplate | str  # or why there is none
        try:
            self._template = ChatTemplate(text.chat_template, text.special_tokens)
        except HostlessError as error:
            self._template = str(error)
            log.warning("Only /v1/completions will work: %s.", error)

    def chat(self, body: Mapping[str, Any], limits: Limits) -> Job:
        present = self._defaults | present_fields(body)
        fields = check_fields(present, ChatFields)
        self.check_model(fields.model)
        unsupported.refuse_unsupported(present, unsupported.IN_CHAT)
        if fields.top_logprobs and not fields.logprobs:
            raise bad_field("top_logprobs", "needs `logprobs` to be true.")
        if isinstance(self._template, str):
            raise bad_field("messages", f"cannot be used: {self._template}. Use /v1/completions.")
        text = self._template.render(fields.messages)
        request = build_request(
            fields,
            limits,
            # The template writes the special tokens.
            self._encode("messages", text, limits, add_special_tokens=False),
            end_ids=self._end_ids,
            prompt_field="messages",
            default_max_tokens=None,
            logprobs=fields.top_logprobs if fields.logprobs else None,
        )
        return self._job(fields, request, echo=None)

    def completion(self, body: Mapping[str, Any], limits: Limits) -> Job:
        present = self._defaults | present_fields(body)
        fields = check_fields(present, CompletionFields)
        self.check_model(fields.model)
        unsupported.refuse_unsupported(present, unsupported.IN_COMPLETIONS)
        given = _only_prompt(fields.prompt)
        logprobs = None if fields.logprobs is False else fields.logprobs
        request = build_request(
            fields,
            limits,
            self._encode("prompt", given, limits, add_special_tokens=True)
            if isinstance(given, str)
            else given,
            end_ids=self._end_ids,
            prompt_field="prompt",
            default_max_tokens=_COMPLETION_MAX_TOKENS,
            logprobs=logprobs,
            score_prompt=fields.echo and logprobs is not None,
        )
        echo = self._echo(given, request.score_prompt) if fields.echo else None
        return self._job(fields, request, echo)

    def check_model(self, name: str) -> None:
        if name and name not in self.model_names:
            served = ", ".join(map(repr, self.model_names))
            message = f"`model` is {quoted(name)}, but this server has only {served}."
            raise ApiError(404, message, param="model", code="model_not_found")

    def _encode(
        self, param: str, text: str, limits: Limits, *, add_special_tokens: bool
    ) -> list[int]:
        # Tokenizing takes a hundred times the text's memory, so a hopeless text is spared it.
        if len(text) > _ALWAYS_TOKENIZED_CHARACTERS:
            fewest = len(text) // self.vocabulary.longest_token
            if fewest > context_tokens(limits):
                need = f"its {len(text)} characters make at least {fewest} tokens"
                raise too_long(param, need, limits)
        return self.vocabulary.encode(text, add_special_tokens=add_special_tokens)

    def _echo(self, prompt: str | list[int], scored: bool) -> Echo:
        if isinstance(prompt, str):
            return Echo(prompt, self.vocabulary.token_starts(prompt) if scored else ())
        detokenizer = Detokenizer(self.vocabulary, show_special=True)
        text, starts = "", []
        for id in prompt:
            starts.append(len(text))
            text += detokenizer.add(id)
        return Echo(text, starts)

    def _job(self, fields: CommonFields, request: Request, echo: Echo | None) -> Job:
        return Job(
            request=request,
            model=fields.model or self.model_names[0],
            stop_strings=_stop_strings(fields.stop),
            stream=fields.stream,
            include_usage=bool(fields.stream_options.include_usage),
            echo=echo,
        )


def _valid_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A bad value in the model's files must not fail every request."""
    valid = {}
    for name, value in present_fields(defaults).items():
        if name in SamplingFields.__struct_fields__:
            try:
                check_fields({name: value}, SamplingFields)
                valid[name] = value
            except ApiError as error:
                log.warning("Ignoring a default in generation_config.json: %s", error)
    return valid


def _only_prompt(prompt: str | list[int | str | list[int]]) -> str | list[int]:
    if isinstance(prompt, str):
        return prompt
    if all(isinstance(item, int) for item in prompt):
        return cast(list[int], prompt)
    if len(prompt) > 1:
        raise bad_field(
            "prompt",
            "must be one text or one list of token ids: send a request for each prompt.",
            code="unsupported_parameter",
        )
    return cast(str | list[int], prompt[0])


def _stop_strings(stop: str | list[str]) -> list[str]:
    stops = [text for text in ([stop] if isinstance(stop, str) else stop) if text]
    if len(stops) > MAX_STOP_STRINGS or any(len(text) > MAX_STOP_CHARACTERS for text in stops):
        raise bad_field(
            "stop",
            f"may hold up to {MAX_STOP_STRINGS} strings of {MAX_STOP_CHARACTERS} characters.",
        )
    return stops
