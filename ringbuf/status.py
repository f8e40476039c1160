"""The status page and the block log, as Python values."""

from typing import Any

import msgspec


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """`HlStatus` in `csrc/ring/wire.h` says what each field counts."""

    heartbeat: int
    draining: int
    steps: int
    running: int
    waiting: int
    total_blocks: int
    free_blocks: int
    cached_blocks: int
    computed_tokens: int
    cache_hit_tokens: int
    generated_tokens: int
    finished_requests: int
    preemptions: int
    connections: int
    block_log_head: int

    @classmethod
    def from_native(cls, page: Any) -> "Status":
        return cls(**{field: getattr(page, field) for field in cls.__struct_fields__})


class BlockChange(msgspec.Struct, frozen=True):
    stored: bool  # else removed
    name: bytes
