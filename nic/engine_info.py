"""What an engine tells a frontend about itself in the handshake."""

from typing import Any

import msgspec

from .fingerprint import Fingerprint
from .kv_offer import KvOffer


class TextAssets(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a frontend needs from the model's folder."""

    tokenizer_json: bytes
    chat_template: str | None
    special_tokens: dict[str, str]  # for the template: bos_token, eos_token and so on
    end_ids: tuple[int, ...]  # every token that ends a reply
    sampling_defaults: dict[str, Any]  # from generation_config.json, under the API's field names
    tool_template: str | None = None  # the one named `tool_use`, for chats with tools


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    vocab_size: int  # ids that have both an embedding row and a place in the tokenizer's range
    max_model_len: int
    kv_cache_tokens: int


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    model_name: str
    fingerprint: Fingerprint
    limits: Limits
    text: TextAssets
    device: str = ""  # for people: what it is, and where its rings lie
    kv: KvOffer | None = None  # None from a release without the KV fabric
    scheduling_policy: str | None = None  # None from a release without priorities
