"""The `verbs` fabric: the two ends swap their queue pairs' cards inside the handshake.

Each connection chooses its port and GID anew, because GID tables change as addresses come and go.
"""

import logging
import mmap
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from ipaddress import IPv6Address
from typing import Annotated, Any

import msgspec

from .._native import ffi, lib
from ..errors import HostlessError
from ..ringbuf.slot_shape import SlotShape
from .fabric import Attachment, FabricUnusable, GpuRange, SlotsTaken
from .fabric_options import FabricOptions
from .port_choice import PortChoice, choose_port
from .rdma_ports import RdmaPort, find_ports
from .threads import finish_in_thread
from .verbs_library import Card, QueuePair, RemoteRegion, port_mtu, require_library

log = logging.getLogger(__name__)

# A generous bound on a queue pair's own queues, and on rounding each region up to pages.
QUEUE_BYTES = 192 * 1024 + 16 * mmap.PAGESIZE
MOST_PORTS = 8  # of one mover's connection

GidBytes = Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[\w /]{0,32}\Z")]


class PortKind(msgspec.Struct, frozen=True, kw_only=True):
    """What the other end must match."""

    link_layer: Name
    gid: GidBytes
    gid_kind: Name | None = None

    @classmethod
    def of(cls, choice: PortChoice) -> "PortKind":
        gid = choice.gid
        return cls(link_layer=choice.port.link_layer, gid=gid.address.packed, gid_kind=gid.kind)


class VerbsOffer(msgspec.Struct, frozen=True, kw_only=True):
    ticket: bytes  # names this run of the node, and what it lends
    port: PortKind | None  # the engine's favourite, if one worked when it started


class VerbsJoin(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    ticket: bytes
    port: PortKind
    card: Card
    beacon: RemoteRegion | None = None  # of a reader
    # The node's GIDs that this mover has been given already, so that its ports spread out.
    taken: Annotated[tuple[GidBytes, ...], msgspec.Meta(max_length=MOST_PORTS)] = ()


class VerbsGrant(msgspec.Struct, frozen=True, kw_only=True, tag="grant"):
    epoch: int | None  # None: there is no room
    card: Card | None = None
    regions: tuple[RemoteRegion, ...] = ()
    reorders_writes: bool = False


def locked_bytes(shape: SlotShape, connections: int) -> int:
    """That an engine pins for so many frontends. Each of them pins less than it does for one."""
    return connections * (shape.slot_bytes + int(ffi.sizeof("HlStatusRegion")) + QUEUE_BYTES)


def find_port(
    options: FabricOptions,
    local_address: str | None,
    peer: PortKind | None = None,
    taken: Iterable[bytes] = (),
    ports: Sequence[RdmaPort] | None = None,
) -> PortChoice:
    """`ports` spares it the scan, which reads every entry of every GID table."""
    require_library()
    try:
        return choose_port(
            find_ports() if ports is None else ports,
            device=options.rdma_device,
            gid_index=options.gid_index,
            local_address=local_address,
            peer_link_layer=peer.link_layer if peer else None,
            peer_gid=IPv6Address(peer.gid) if peer else None,
            peer_gid_kind=peer.gid_kind if peer else None,
            taken=[IPv6Address(gid) for gid in taken],
        )
    except HostlessError as error:
        raise FabricUnusable(str(error)) from error


def check_port(options: FabricOptions, local_address: str | None) -> PortChoice:
    """Opens the port that this node would choose by itself, and logs it."""
    choice = find_port(options, local_address)
    log.info("RDMA: %s, MTU %d", choice, port_mtu(choice.port.device, choice.port.number))
    if fault := choice.last_resort:
        log.warning("%s; %s", *fault)
    return choice


async def connect(
    offer: VerbsOffer,
    options: FabricOptions,
    local_address: str | None,
    ask: Callable[[VerbsJoin], Awaitable[VerbsGrant]],
    *,
    chosen: PortChoice | None = None,
    reader: bool = False,
    into: GpuRange | None = None,
) -> Attachment:
    """`ask` takes the join to the node, and READs may land in `into`. The caller sets the limit."""
    with ExitStack() as always, ExitStack() as on_failure:

        def open_pair() -> tuple[PortChoice, QueuePair]:
            choice = chosen or port_towards(offer, options, local_address, find_ports())
            opened = QueuePair(choice, options.rdma_traffic_class)
            return choice, always.enter_context(closing(opened))

        def connect_pair(peer: Card) -> Any:
            endpoint = pair.connect(peer, grant.regions)
            on_failure.callback(lib.hl_endpoint_close, endpoint)
            return endpoint

        choice, pair = await finish_in_thread(open_pair)
        if into:
            pair.reach(into)
        beacon = pair.show_beacon() if reader else None
        grant = await ask(
            VerbsJoin(ticket=offer.ticket, port=PortKind.of(choice), card=pair.card, beacon=beacon)
        )
        peer = grant.card
        if grant.epoch is None or peer is None:
            raise SlotsTaken
        endpoint = await finish_in_thread(lambda: connect_pair(peer))
        on_failure.pop_all()
    return Attachment(
        endpoint=endpoint,
        epoch=grant.epoch,
        description=describe(choice, pair.card, peer),
        reorders_writes=grant.reorders_writes,
    )


def port_towards(
    offer: VerbsOffer, options: FabricOptions, local_address: str | None, ports: Sequence[RdmaPort]
) -> PortChoice:
    with suppress(FabricUnusable):
        return find_port(options, local_address, offer.port, ports=ports)
    # The engine may have another port that matches it.
    return find_port(options, local_address, ports=ports)


def describe(choice: PortChoice, ours: Card, theirs: Card) -> str:
    return f"verbs on {choice}, MTU {min(ours.mtu, theirs.mtu)}"
