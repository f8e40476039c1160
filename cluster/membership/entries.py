"""A node's entry in etcd. It is signed, so that only holders of the cluster key send frontends
to an address.
"""

import hmac

import msgspec

from ...frontends.membership import Node
from ...nic.address import Address
from ...nic.cluster_key import VARIABLE, ClusterKey


class _Entry(msgspec.Struct):
    """A later release may add fields."""

    kind: str
    address: str
    signature: str


class Entries:
    def __init__(self, prefix: str, key: ClusterKey) -> None:
        self._prefix = prefix
        self._secret = key.derive("membership")

    def write(self, node: Node) -> tuple[bytes, bytes]:
        """The key and the value. A node replaces whichever had its address before."""
        address = str(node.address)
        key = f"{self._prefix}{address}".encode()
        entry = _Entry(node.kind, address, self._sign(key, node.kind, address))
        return key, msgspec.json.encode(entry)

    def read(self, key: bytes, value: bytes) -> Node:
        """Raises a ValueError that says what is wrong."""
        try:
            entry = msgspec.json.decode(value, type=_Entry)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise ValueError("it is no node's entry") from None
        signature = self._sign(key, entry.kind, entry.address)
        if not hmac.compare_digest(entry.signature.encode(), signature.encode()):
            raise ValueError(
                f"it is not signed with this cluster's key; give all nodes the same {VARIABLE}"
            )
        match entry.kind:
            case "engine" | "pool" as kind:
                return Node(Address.parse(entry.address), kind)
        raise ValueError("it is a kind of node that this release does not know")

    def _sign(self, key: bytes, kind: str, address: str) -> str:
        signed = msgspec.msgpack.encode([key, kind, address])
        return hmac.digest(self._secret, signed, "sha256").hex()
