"""Builds the engine's request from checked fields. Nothing out of range gets past here."""

import re
import secrets
from collections.abc import Sequence

from ..nic.engine_info import Limits
from ..ringbuf.records import MAX_STOP_IDS, Request, Sampling
from .api_error import ApiError, bad_field, quoted
from .fields import CommonFields
from .fleet.limits import context_to_fill, context_tokens

_SMALLEST_FLOAT32 = 2.0**-126


def build_request(
    fields: CommonFields,
    limits: Limits,
    prompt: Sequence[int],
    *,
    tenant: str,
    end_ids: Sequence[int],
    prompt_field: str,
    default_max_tokens: int | None,
    logprobs: int | None,
    masked: bool,
    score_prompt: bool = False,
) -> Request:
    """With no `default_max_tokens`, a reply may fill the room that the prompt leaves."""
    if not prompt:
        raise bad_field(prompt_field, "holds no tokens: the model needs at least one.")
    max_tokens = _max_tokens(fields, limits, len(prompt), prompt_field, default_max_tokens)
    check_ids(prompt_field, prompt, limits)
    if fields.min_tokens > max_tokens:
        raise bad_field(
            "min_tokens", f"is {fields.min_tokens}, but the reply is limited to {max_tokens}."
        )
    return Request(
        prompt=prompt,
        max_tokens=max_tokens,
        sampling=_sampling(fields, limits, logprobs),
        stop_ids=_stop_ids(fields, limits, end_ids),
        logit_bias=_logit_bias(fields, limits),
        score_prompt=score_prompt,
        masked=masked,
        tenant=cache_namespace(tenant, fields.cache_salt),
        account=tenant,
        priority=fields.priority,
    )


def cache_namespace(tenant: str, salt: str) -> str:
    """Differs for every pair: both are tagged, and the first has its length in front.

    Pools keep blocks on disk under names that were hashed from this, so it must never change.
    """
    return (f"tenant:{len(tenant)}:{tenant}" if tenant else "") + (f"salt:{salt}" if salt else "")


def tokens_to_keep(fields: CommonFields, limits: Limits, default_max_tokens: int) -> int | None:
    """Of a prompt, or None for all. -1 asks for as many as leave room for the reply."""
    if fields.truncate_prompt_tokens != -1:
        if fields.truncate_prompt_tokens == 0:
            raise bad_field("truncate_prompt_tokens", "must be at least 1, or -1 for what fits.")
        return fields.truncate_prompt_tokens
    wanted = _wanted_tokens(fields)[1]
    reply = max(default_max_tokens, fields.min_tokens) if wanted is None else wanted
    return max(1, context_tokens(limits) - reply)


def too_long(param: str, need: str, limits: Limits) -> ApiError:
    if limits.max_model_len <= limits.kv_cache_tokens:
        limit, flag = "the model's maximum context length is", "--max-model-len"
    else:
        limit, flag = "the KV cache holds", "--kv-cache-tokens"
    return bad_field(
        param,
        f"is too large: {need}, but {limit} {context_tokens(limits)} tokens. "
        f"Ask for less, or start the engine with a larger {flag}.",
        code="context_length_exceeded",
    )


def _wanted_tokens(fields: CommonFields) -> tuple[str, int | None]:
    if fields.max_completion_tokens is None:
        return "max_tokens", fields.max_tokens
    return "max_completion_tokens", fields.max_completion_tokens


def _max_tokens(
    fields: CommonFields, limits: Limits, prompt_tokens: int, prompt_field: str, default: int | None
) -> int:
    name, wanted = _wanted_tokens(fields)
    room = context_tokens(limits) - prompt_tokens
    if wanted is None:
        filling = max(context_to_fill(limits, prompt_tokens) - prompt_tokens, fields.min_tokens)
        wanted = max(1, min(room, default or filling))
    if wanted > room:
        need = (
            f"the request needs {prompt_tokens + wanted} tokens "
            f"({prompt_tokens} in the prompt and {wanted} for the reply)"
        )
        raise too_long(name if room > 0 else prompt_field, need, limits)
    return wanted


def _sampling(fields: CommonFields, limits: Limits, logprobs: int | None) -> Sampling:
    seed = secrets.randbits(64) if fields.seed is None else fields.seed
    if not -(2**63) <= seed < 2**64:
        raise bad_field("seed", "must fit in 64 bits.")
    return Sampling(
        seed=seed % 2**64,
        temperature=fields.temperature if fields.temperature >= _SMALLEST_FLOAT32 else 0.0,
        top_k=fields.top_k if 0 < fields.top_k < limits.vocab_size else 0,
        top_p=max(fields.top_p, _SMALLEST_FLOAT32),
        min_p=fields.min_p,
        repetition_penalty=max(fields.repetition_penalty, _SMALLEST_FLOAT32),
        presence_penalty=fields.presence_penalty,
        frequency_penalty=fields.frequency_penalty,
        min_tokens=fields.min_tokens,
        logprobs=logprobs,
    )


def _stop_ids(fields: CommonFields, limits: Limits, end_ids: Sequence[int]) -> list[int]:
    check_ids("stop_token_ids", fields.stop_token_ids, limits)
    ids = set(fields.stop_token_ids)
    if not fields.ignore_eos:
        ids.update(id for id in end_ids if 0 <= id < limits.vocab_size)
    if len(ids) > MAX_STOP_IDS:
        raise bad_field(
            "stop_token_ids",
            f"and the model's end tokens make {len(ids)} ids; the limit is {MAX_STOP_IDS}.",
        )
    return sorted(ids)


def _logit_bias(fields: CommonFields, limits: Limits) -> dict[int, float]:
    biases = {}
    for key, bias in fields.logit_bias.items():
        if not re.fullmatch(r"-?[0-9]{1,30}", key):
            raise bad_field("logit_bias", f"has the key {quoted(key)}, which is not a token id.")
        biases[int(key)] = bias
    check_ids("logit_bias", list(biases), limits)
    return biases


def check_ids(param: str, ids: Sequence[int], limits: Limits) -> None:
    for id in (min(ids, default=0), max(ids, default=0)):
        if not 0 <= id < limits.vocab_size:
            raise bad_field(
                param, f"holds the token id {id}; ids run from 0 to {limits.vocab_size - 1}."
            )
