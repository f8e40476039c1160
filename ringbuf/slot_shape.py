"""How large a connection's rings, credits and mask slots are."""

from typing import Any

import msgspec

from .._native import ffi, lib
from .mask import mask_bytes
from .records import BLOCK_TOKENS, MAX_LOGIT_BIASES, MAX_STOP_IDS, MAX_TOP_LOGPROBS

WORD_BYTES = 4
PAGE_BYTES: int = lib.HL_PAGE_WORDS * WORD_BYTES
LEAST_RING_BYTES = 256 * 1024
LEAST_PAGES = 1024
LEAST_HANDLES = 64
# Of a connection's mask slots together. With the least rings, a slot fills one 2 MiB page of a GPU.
MOST_MASK_BYTES: int = 2 * 2**20 - 2 * LEAST_RING_BYTES - ffi.sizeof("HlSlotHeader")


class SlotShape(msgspec.Struct, frozen=True, kw_only=True):
    command_ring_bytes: int
    event_ring_bytes: int
    request_credits: int
    page_credits: int
    mask_slots: int = 0  # from a release without structured output
    mask_bytes: int = 0

    @classmethod
    def for_engine(
        cls, *, seats: int, logit_rows: int, max_length: int, vocab_size: int = 0
    ) -> "SlotShape":
        """Room for one frontend to fill every seat and to keep as many requests waiting."""
        handles = max(2 * seats, LEAST_HANDLES)
        largest_payload = (
            (MAX_STOP_IDS + max_length) * WORD_BYTES
            + MAX_LOGIT_BIASES * ffi.sizeof("HlBias")
            + max_length // BLOCK_TOKENS * ffi.sizeof("HlName")
        )
        largest_token = ffi.sizeof("HlToken") + MAX_TOP_LOGPROBS * ffi.sizeof("HlLogprob")
        bits = mask_bytes(vocab_size)
        mask_stride = (1 + -(-bits // lib.HL_MASK_ALIGNMENT)) * lib.HL_MASK_ALIGNMENT
        return cls(
            command_ring_bytes=_ring_bytes(handles * ffi.sizeof("HlCancel")),
            event_ring_bytes=_ring_bytes(
                handles * ffi.sizeof("HlFinal") + logit_rows * largest_token
            ),
            request_credits=handles,
            page_credits=max(2 * pages_for(largest_payload), LEAST_PAGES),
            mask_slots=min(handles, max(MOST_MASK_BYTES // mask_stride, 1)) if vocab_size else 0,
            mask_bytes=bits,
        )

    @property
    def slot_bytes(self) -> int:
        return int(lib.hl_slot_bytes(self.native()))

    def native(self) -> Any:
        return ffi.new("HlSlotShape *", msgspec.structs.asdict(self))


def pages_for(payload_bytes: int) -> int:
    return -(-payload_bytes // PAGE_BYTES)


def _ring_bytes(kept_free: int) -> int:
    """A power of two, of which the part that is kept free is at most a quarter."""
    return max(1 << (4 * kept_free - 1).bit_length(), LEAST_RING_BYTES)
