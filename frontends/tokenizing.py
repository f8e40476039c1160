"""/tokenize and /detokenize, with vLLM's fields."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..nic.engine_info import Limits
from . import unsupported
from .api_error import bad_field
from .engine_request import check_ids
from .fields import ConversationFields, check_fields, present_fields
from .jobs import JobBuilder

# Not the context's length: clients ask in order to learn that a text is over it.
MAX_CHARACTERS = 1 << 22
MAX_TOKENS = 1 << 21
MAX_TEXT_BYTES = 1 << 24


class TokenizeFields(msgspec.Struct):
    model: str = ""
    prompt: str | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool = False


class DetokenizeFields(msgspec.Struct):
    tokens: Annotated[list[int], Meta(max_length=MAX_TOKENS)]
    model: str = ""


def tokenize(jobs: JobBuilder, body: Mapping[str, Any], limits: Limits) -> bytes:
    present = present_fields(body)
    fields = check_fields(present, TokenizeFields)
    jobs.check_model(fields.model)
    if (fields.prompt is None) == ("messages" not in present):
        raise bad_field("prompt", "or `messages` is required, and not both.")
    if fields.prompt is not None:
        param, text, special = "prompt", fields.prompt, fields.add_special_tokens is not False
    else:
        conversation = check_fields(present, ConversationFields)
        unsupported.refuse_unsupported(present, unsupported.IN_TOKENIZE)
        text = jobs.prompts.render(conversation, jobs.prompts.plan(present, None))
        param, special = "messages", conversation.add_special_tokens
    if len(text) > MAX_CHARACTERS:
        raise bad_field(param, f"has {len(text)} characters; the limit is {MAX_CHARACTERS}.")
    ids = jobs.vocabulary.encode(text, add_special_tokens=special)
    names = jobs.vocabulary.token_names(ids) if fields.return_token_strs else None
    return msgspec.json.encode(
        {
            "count": len(ids),
            "max_model_len": limits.max_model_len,
            "tokens": ids,
            "token_strs": names,
        }
    )


def detokenize(jobs: JobBuilder, body: Mapping[str, Any], limits: Limits) -> bytes:
    fields = check_fields(present_fields(body), DetokenizeFields)
    jobs.check_model(fields.model)
    check_ids("tokens", fields.tokens, limits)
    counts = Counter(fields.tokens).items()
    size = sum(len(jobs.vocabulary.token_bytes(id)) * count for id, count in counts)
    if size > MAX_TEXT_BYTES:
        raise bad_field("tokens", f"spell {size} bytes; the limit is {MAX_TEXT_BYTES}.")
    return msgspec.json.encode({"prompt": jobs.vocabulary.decode(fields.tokens)})
