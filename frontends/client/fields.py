"""The keywords of `generate` and `chat`. HTTP ignores an unknown field; here it is an error."""

from collections.abc import Mapping
from typing import Any

from ...errors import HostlessError
from .. import unsupported
from ..fields import ChatFields, CompletionFields, ConversationFields
from .keywords import check_keywords

# These have no struct: frontends/grammar and frontends/tools read them.
_CONSTRAINTS = (
    "response_format",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "guided_whitespace_pattern",
)
_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")

_WHOLE = "it returns whole replies, so stream from `hostless serve`"
_HAS_IDS = "results always hold token ids, so leave it out"
_HINTS = {
    "model": "an LLM has one model, so leave it out",
    "stream": _WHOLE,
    "stream_options": _WHOLE,
    "return_token_ids": _HAS_IDS,
    "return_tokens_as_token_ids": _HAS_IDS,
    "prompt": "give the prompts as its first argument",
    "prompt_token_ids": "give the lists of token ids as its first argument",
    "prompt_logprobs": "write generate(prompts, echo=True, logprobs=N), and read `prompt_logprobs`",
    "guided_decoding": 'write structured_outputs={"json": schema}, or "regex" or "choice"',
    "extra_body": "give its fields as keywords",
    "functions": "write `tools`",
    "function_call": "write `tool_choice`",
    "chat_template": "give it to LLM()",
    "max_new_tokens": "write `max_tokens`",
    "do_sample": "it samples unless `temperature` is 0, so leave it out",
}

_OF_GENERATE = {*CompletionFields.__struct_fields__, *_CONSTRAINTS}
_OF_CHAT = {*ChatFields.__struct_fields__, *ConversationFields.__struct_fields__}
_OF_CHAT |= {*_CONSTRAINTS, *_TOOLS}
_GENERATE_HINTS = dict.fromkeys(_OF_CHAT - _OF_GENERATE, "use chat()") | _HINTS
_GENERATE_HINTS["top_logprobs"] = "write logprobs=N"
_CHAT_HINTS = _HINTS | {"messages": "give them as its first argument"}

GENERATE_KEYWORDS = frozenset(_OF_GENERATE - _GENERATE_HINTS.keys())
CHAT_KEYWORDS = frozenset(_OF_CHAT - _CHAT_HINTS.keys())


def check_names(fields: Mapping[str, Any], chat: bool) -> None:
    """A field that the API knows and refuses is left for it to refuse, in its own words."""
    refused = unsupported.IN_CHAT if chat else unsupported.IN_COMPLETIONS
    names = [name for name in fields if name not in refused or name in _HINTS]
    if not chat:
        check_keywords(names, GENERATE_KEYWORDS, _GENERATE_HINTS, "generate()")
        return
    check_keywords(names, CHAT_KEYWORDS, _CHAT_HINTS, "chat()")
    if type(count := fields.get("logprobs")) is int:
        raise HostlessError(
            f"In chat(), `logprobs` is True or False; write logprobs=True, top_logprobs={count}."
        )
