"""How a frontend hears of nodes that come and go. `cluster/` implements it, over etcd."""

from collections.abc import AsyncGenerator
from typing import Literal, NamedTuple, Protocol

from ..nic.address import Address


class Node(NamedTuple):
    address: Address
    kind: Literal["engine", "pool"]


class Membership(Protocol):
    """It holds only settings, so that it can be handed to a worker."""

    def watch(self) -> AsyncGenerator[frozenset[Node], None]:
        """All registered nodes, at first and after each change. An outage is only a silence.

        It is a hint: a node that it no longer lists may well be serving.
        """
