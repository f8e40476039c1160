"""What a node tells its readers about its KV blocks, and how one node is named to another."""

from typing import Annotated, Any, Literal

import msgspec

from .._native import lib
from .fingerprint import Fingerprint

Role = Literal["both", "prefill", "decode", "pool"]
NodeId = Annotated[int, msgspec.Meta(ge=1, lt=2**32)]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class KvOffer(msgspec.Struct, frozen=True, kw_only=True):
    node: NodeId  # random, and new at each start
    role: Role
    fingerprint: Fingerprint
    block_bytes: Count
    blocks: Count
    entries: Count  # of its directory: its blocks, and a pool's places on disk
    serves: bool  # a mover can read its blocks
    pulls: bool  # it has a mover
    attention_parity: int = 0  # a token's work is this plus its position

    def layout(self) -> Any:
        """Its `HlDirectoryLayout`."""
        return lib.hl_directory_layout(self.blocks, self.entries)


class Peer(msgspec.Struct, frozen=True):
    node: NodeId
    address: Annotated[str, msgspec.Meta(max_length=300)]  # HOST:PORT of its handshake
