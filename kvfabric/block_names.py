"""Names KV blocks. Equal names mean equal contents, for one cluster key, model and tenant."""

from array import array
from functools import lru_cache
from typing import Any

import msgspec

from .._native import ffi, lib
from ..nic.cluster_key import ClusterKey
from ..nic.fingerprint import Fingerprint
from ..ringbuf.records import BLOCK_TOKENS

NAME_BYTES: int = ffi.sizeof("HlName")
REMEMBERED_TENANTS = 256


class BlockNames:
    def __init__(self, cluster_key: ClusterKey, fingerprint: Fingerprint) -> None:
        self._key = ffi.new("HlName *")
        ffi.buffer(self._key)[:] = cluster_key.derive("block names")[:NAME_BYTES]
        self._fingerprint = fingerprint.identity()
        self._remembered_tenant = lru_cache(REMEMBERED_TENANTS)(self._name_tenant)

    @property
    def key(self) -> Any:
        """The `HlName` with which a device names the blocks that it generates."""
        return self._key[0]

    def tenant(self, tenant: str) -> bytes:
        """The name that a tenant's first blocks are chained to."""
        return self._remembered_tenant(tenant)

    def blocks(self, tenant_name: bytes, tokens: "array[int]") -> bytes:
        """The names of the full blocks, end to end."""
        count = len(tokens) // BLOCK_TOKENS
        names = ffi.new("HlName[]", count)
        parent = ffi.from_buffer("HlName *", tenant_name)
        words = ffi.from_buffer("uint32_t[]", tokens)
        lib.hl_name_blocks(self._key[0], parent[0], words, count, names)
        return bytes(ffi.buffer(names))

    def _name_tenant(self, tenant: str) -> bytes:
        # msgpack tags each field and prefixes its length, so no two inputs run together.
        fields = msgspec.msgpack.encode((self._fingerprint, tenant.encode(errors="surrogatepass")))
        name = ffi.new("HlName *", lib.hl_keyed_hash(self.key, fields, len(fields)))
        return bytes(ffi.buffer(name))
