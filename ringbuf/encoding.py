"""Turns requests into command records, and event records into values."""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import asdict

from .._native import ffi, lib
from .records import End, Final, Request, Token
from .slot_shape import WORD_BYTES, pages_for

PAYLOAD_HEADER_BYTES: int = ffi.sizeof("HlPayload")
PAYLOAD_PART_BYTES: int = lib.HL_MAX_RECORD_BYTES - PAYLOAD_HEADER_BYTES
TOKEN_BYTES: int = ffi.sizeof("HlToken")
LOGPROB_BYTES: int = ffi.sizeof("HlLogprob")
TOKEN_POINTER = ffi.typeof("HlToken *")
TOKEN_KIND: int = lib.HL_RECORD_TOKEN
PAYLOAD_KIND: int = lib.HL_RECORD_PAYLOAD
REQUEST_HEADER = (lib.HL_RECORD_REQUEST, ffi.sizeof("HlRequest"))
SHORT_REQUEST_BYTES: int = lib.HL_SHORT_REQUEST_BYTES
LONGEST_WAIT_MS = 2**32 - 1
CANCEL_HEADER = (lib.HL_RECORD_CANCEL, ffi.sizeof("HlCancel"))

FAILURES = {
    End.CANCELLED: "The engine cancelled the request.",
    End.INVALID: "The engine refused a value in the request.",
    End.TOO_LARGE: "The request does not fit the engine's context length or KV cache.",
    End.DRAINING: "The engine is shutting down.",
    End.NOT_FINITE: "The model's logits were NaN or infinite; its weights may be damaged.",
    End.EMPTY_MASK: "The constraint on the output allows no token at this point.",
}


class Handle(NamedTuple):
    slot_index: int
    generation: int


class BlockNamer(Protocol):
    def tenant(self, tenant: str) -> bytes: ...

    def blocks(self, tenant_name: bytes, tokens: "array[int]") -> bytes: ...


class EncodedRequest:
    """A request, from where it has got to: with what it has `generated` or `scored` so far.

    A caller that has the `names` of those tokens' blocks spares it the hashing. It is `short` for
    an engine that knows no priorities and accounts.
    """

    def __init__(
        self,
        request: Request,
        namer: BlockNamer,
        generated: Sequence[int] = (),
        scored: int = 0,
        names: bytes | None = None,
        *,
        short: bool = False,
    ) -> None:
        prompt = request.prompt
        tokens = given_tokens(request, generated)
        tenant = namer.tenant(request.tenant)
        if names is None:
            names = namer.blocks(tenant, tokens)
        stop_ids, biases = request.stop_ids, request.logit_bias
        packed_biases = ffi.buffer(ffi.new("HlBias[]", list(biases.items()))) if biases else b""
        self._payload = b"".join([array("I", stop_ids), packed_biases, names, tokens])
        self.pages = pages_for(len(self._payload))

        sampling = asdict(request.sampling)
        if request.sampling.logprobs is None:
            sampling["logprobs"] = -1
        self._record = record = ffi.new("HlRequest *", [REQUEST_HEADER])
        record.tenant = ffi.from_buffer("HlName *", tenant)[0]
        record.sampling = sampling
        record.prompt_tokens = len(prompt)
        record.given_tokens = len(tokens)
        record.max_tokens = request.max_tokens
        record.stop_id_count = len(stop_ids)
        record.bias_count = len(biases)
        if short:
            record.header.bytes = SHORT_REQUEST_BYTES
        elif request.priority or request.account:
            record.priority = request.priority
            record.account = zlib.crc32(request.account.encode())
        if request.score_prompt and scored + 1 < len(prompt):
            record.score_from = scored + 1
        if source := request.source:
            record.kv_source = (source.node, source.blocks + source.follows * lib.HL_KV_FOLLOWS)

    def records(self, handle: Handle, mask_slot: int = 0, waited: float = 0) -> Iterator[bytes]:
        record = self._record
        record.handle, record.mask_slot = handle, mask_slot
        if waited_ms := int(waited * 1000):
            record.waited_ms = min(waited_ms, LONGEST_WAIT_MS)
        yield ffi.buffer(record, record.header.bytes)[:]
        for start in range(0, len(self._payload), PAYLOAD_PART_BYTES):
            part = self._payload[start : start + PAYLOAD_PART_BYTES]
            padded = part + bytes(-len(part) % 8)
            header = (PAYLOAD_KIND, PAYLOAD_HEADER_BYTES + len(padded))
            fields = (header, handle, start // WORD_BYTES, len(part) // WORD_BYTES)
            yield ffi.buffer(ffi.new("HlPayload *", fields))[:] + padded


def given_tokens(request: Request, generated: Sequence[int]) -> "array[int]":
    prompt = request.prompt
    tokens = array("I")  # `fromlist` is faster than the constructor
    tokens.fromlist(prompt if isinstance(prompt, list) else list(prompt))
    tokens.extend(generated)
    return tokens


def cancel_record(handle: Handle) -> bytes:
    return bytes(ffi.buffer(ffi.new("HlCancel *", (CANCEL_HEADER, handle))))


def decode_events(records: Any, size: int) -> Iterator[tuple[int, int, Token | Final]]:
    """Yields each event with its handle's index and generation."""
    at = 0
    while at < size:
        record = ffi.cast(TOKEN_POINTER, records + at)
        header, handle = record.header, record.handle
        event = _token(record, header.bytes) if header.kind == TOKEN_KIND else _final(record)
        at += header.bytes
        yield handle.index, handle.generation, event


def _token(record: Any, size: int) -> Token:
    alternatives: tuple[tuple[int, float], ...] = ()
    if size > TOKEN_BYTES:
        pairs = ffi.cast("HlLogprob *", record + 1)[0 : (size - TOKEN_BYTES) // LOGPROB_BYTES]
        alternatives = tuple((pair.token, pair.logprob) for pair in pairs)
    chosen = record.chosen
    return Token(record.position, chosen.token, chosen.logprob, alternatives, record.cached_tokens)


def _final(record: Any) -> Final:
    final = ffi.cast("HlFinal *", record)
    reason = End(final.reason)
    return Final(reason, final.cached_tokens, FAILURES.get(reason, ""))
