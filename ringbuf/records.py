"""What goes through the rings, as Python values. `csrc/ring/wire.h` has the layouts."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import msgspec

from .._native import lib

BLOCK_TOKENS: int = lib.HL_BLOCK_TOKENS
MAX_STOP_IDS: int = lib.HL_MAX_STOP_IDS
MAX_LOGIT_BIASES: int = lib.HL_MAX_LOGIT_BIASES
MAX_TOP_LOGPROBS: int = lib.HL_MAX_TOP_LOGPROBS


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    """How each token is chosen. Floats travel as float32 and integers as unsigned."""

    seed: int  # 64 bits
    choice: int = 0
    temperature: float = 1.0
    top_k: int = 0  # 0: no limit
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    min_tokens: int = 0
    logprobs: int | None = None  # alternatives to report beside the chosen token's logprob


class KvSource(msgspec.Struct, frozen=True):
    """A node from which the engine pulls those of a request's first `blocks` that it lacks."""

    node: int
    blocks: int
    follows: bool = False  # the node is still computing them


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """One sequence to generate. The device knows no end-of-text token but those in `stop_ids`."""

    prompt: Sequence[int]
    max_tokens: int
    sampling: Sampling
    stop_ids: Sequence[int] = ()
    logit_bias: Mapping[int, float] = {}
    # Also report each prompt token but the first, with its logprobs.
    score_prompt: bool = False
    # Requests share cached blocks only within a tenant.
    tenant: str = ""
    # Requests of one account share one part of the service, and `priority` orders them.
    account: str = ""
    priority: int = 0  # 32 bits; lower is earlier
    source: KvSource | None = None
    # Each token waits for the mask of its position, which is written through the ticket.
    masked: bool = False


class Token(msgspec.Struct, frozen=True, gc=False):
    """A generated token (a stop id too), or a scored one if `position` is within the prompt."""

    position: int
    id: int
    logprob: float  # of the model's own distribution; 0 unless logprobs were asked for
    alternatives: tuple[tuple[int, float], ...]  # (id, logprob), likeliest first
    cached_tokens: int  # of the prompt, found in the prefix cache


class End(IntEnum):
    """Why a request ended."""

    STOP = lib.HL_END_STOP
    LENGTH = lib.HL_END_LENGTH
    CANCELLED = lib.HL_END_CANCELLED
    RETURNED = lib.HL_END_RETURNED  # a link sends these again; its listeners never see it
    INVALID = lib.HL_END_INVALID
    TOO_LARGE = lib.HL_END_TOO_LARGE
    DRAINING = lib.HL_END_DRAINING
    NOT_FINITE = lib.HL_END_NOT_FINITE
    EMPTY_MASK = lib.HL_END_EMPTY_MASK
    LINK_LOST = -1  # never on the wire: the link ends its requests with it


class Final(msgspec.Struct, frozen=True, gc=False):
    """The last event of a request."""

    reason: End
    cached_tokens: int = 0
    detail: str = ""  # the cause in words, if the request failed
