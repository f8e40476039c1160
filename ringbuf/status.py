"""The status page and the block log, as Python values."""

from typing import Any

import msgspec

from .._native import ffi, lib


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


class Load(msgspec.Struct, frozen=True, kw_only=True):
    """`HlLoad` and `HlMoverFigures` in `csrc/ring/kv.h` say what each field counts."""

    queued_tokens: int = 0
    picoseconds_per_work: int = 0
    step_ns: int = 0
    reserved_blocks: int = 0
    pulls: int = 0
    pulled_blocks: int = 0
    missed_pulls: int = 0
    abandoned_pulls: int = 0
    drafts: int = 0
    draft_tokens: int = 0
    accepted_tokens: int = 0
    bytes: int = 0
    busy_ns: int = 0
    rejected_blocks: int = 0
    failed_connections: int = 0

    @classmethod
    def from_head(cls, head: Any) -> "Load | None":
        """Of an `HlDirectoryHead *`. None if its page was caught half-written."""
        page = ffi.new("HlLoad *")
        if not lib.hl_copy_load(ffi.addressof(head, "load"), page):
            return None
        fields = cls.__struct_fields__
        return cls(**{f: getattr(page if hasattr(page, f) else head.mover, f) for f in fields})


class BlockChange(msgspec.Struct, frozen=True):
    stored: bool  # else removed
    name: bytes
