"""KV events as vLLM 0.35.0 encodes them in `vllm/distributed/kv_events.py`.

The class names are the tags on the wire, and readers require even the fields that are always None.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from .._native import lib
from ..ringbuf.records import BLOCK_TOKENS


class BlockStored(msgspec.Struct, tag=True, kw_only=True):
    block_hashes: list[int]
    parent_block_hash: int | None
    token_ids: list[int]
    block_size: int = BLOCK_TOKENS
    lora_id: None = None
    medium: str
    lora_name: None = None


class BlockRemoved(msgspec.Struct, tag=True):
    block_hashes: list[int]
    medium: str


class AllBlocksCleared(msgspec.Struct, tag=True):
    pass


Event = BlockStored | BlockRemoved | AllBlocksCleared


class Batch(msgspec.Struct, array_like=True):
    ts: float
    events: list[Event]
    data_parallel_rank: int = 0


def events_for(changes: Iterable[tuple[Any, Any]], medium: str) -> list[Event]:
    """Of pairs of `HlBlockLogEntry` and `HlBlockContents`. Runs become one event each.

    A block's hash is the low half of its name, since routers keep 64 bits.
    """
    events: list[Event] = []
    for entry, contents in changes:
        last = events[-1] if events else None
        if entry.change == lib.HL_BLOCK_REMOVED:
            if not isinstance(last, BlockRemoved):
                events.append(last := BlockRemoved([], medium))
        else:
            parent = contents.parent.low if contents.parent.low or contents.parent.high else None
            if not isinstance(last, BlockStored) or last.block_hashes[-1] != parent:
                last = BlockStored(
                    block_hashes=[], parent_block_hash=parent, token_ids=[], medium=medium
                )
                events.append(last)
            last.token_ids.extend(contents.tokens)
        last.block_hashes.append(entry.name.low)
    return events
