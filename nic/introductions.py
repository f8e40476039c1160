"""How a frontend tells nodes of each other, so that their movers connect ahead of any request."""

from collections.abc import Sequence
from typing import Protocol

from .address import Address
from .cluster_key import ClusterKey
from .fingerprint import Fingerprint
from .handshake import ask_node
from .hellos import MOST_PEERS, Introduced, ReaderWelcome
from .kv_offer import KvOffer, Peer


class Introductions(Protocol):
    """What a host does with them."""

    def introduce(self, peers: Sequence[Peer]) -> list[int]:
        """Returns at once, with the nodes that its mover is connected to by now."""


async def introduce(
    address: Address, key: ClusterKey, peers: Sequence[Peer], fingerprint: Fingerprint
) -> Introduced:
    """Here and below, the caller sets the time limit."""
    peers = list(peers[:MOST_PEERS])
    return await ask_node(address, key, Introduced, introduce=peers, expected=fingerprint)


async def describe(address: Address, key: ClusterKey, expected: Fingerprint | None) -> KvOffer:
    """What a node holds, without a connection to it."""
    return (await ask_node(address, key, ReaderWelcome, read="watcher", expected=expected)).kv
