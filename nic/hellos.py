"""What is said in the handshake. Within a version it grows only by optional fields and answers."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ..ringbuf.slot_shape import SlotShape
from .engine_info import EngineInfo
from .fingerprint import Fingerprint
from .kv_offer import KvOffer, NodeId, Peer
from .shm import ShmOffer
from .tcp import TcpOffer
from .verbs import MOST_PORTS, VerbsJoin, VerbsOffer

MOST_PEERS = 512
MOST_FETCHED_NAMES = 16_384
NAME_BYTES = 16

Reader = Literal["watcher", "mover"]


class Fetch(msgspec.Struct, frozen=True):
    call: int
    names: Annotated[bytes, Meta(max_length=MOST_FETCHED_NAMES * NAME_BYTES)]


class Hello(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Asks for a welcome, unless it has one of the fields after `expected`."""

    version: int
    proof: bytes
    expected: Fingerprint | None = None
    join: VerbsJoin | None = None
    withdraw: int | None = None  # the epoch of a connection that did not work
    read: Reader | None = None
    confirm: Annotated[list[int], Meta(max_length=MOST_PORTS)] | None = None  # a reader's epochs
    introduce: Annotated[list[Peer], Meta(max_length=MOST_PEERS)] | None = None
    fetch: Fetch | None = None
    drain: Literal["look", "begin"] | None = None


class Offers(msgspec.Struct, kw_only=True):
    """The ways in, for one kind of peer."""

    shm: ShmOffer | None = None
    verbs: VerbsOffer | None = None
    tcp: TcpOffer | None = None


class Welcome(Offers, kw_only=True, tag="welcome"):
    engine: EngineInfo
    slot: SlotShape


class ReaderWelcome(Offers, kw_only=True, tag="reader"):
    kv: KvOffer


class Withdrawn(msgspec.Struct, tag="withdrawn"):
    pass


class Confirmed(msgspec.Struct, tag="confirmed"):
    connected: bool


class Introduced(msgspec.Struct, frozen=True, tag="introduced"):
    node: NodeId | None  # None from a pool that has no model yet
    sources: list[int]  # the nodes that its mover is connected to by now


class Fetched(msgspec.Struct, tag="fetched"):
    call: int
    blocks: Annotated[int, Meta(ge=0)]  # how many of the leading names can be read


class Remaining(msgspec.Struct, frozen=True, tag="remaining"):
    """An engine's requests."""

    running: int
    waiting: int


class Unready(msgspec.Struct, tag="unready"):
    """It has no holdings to show."""


class Refusal(msgspec.Struct, tag="refusal"):
    reason: str
