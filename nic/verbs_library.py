"""Queue pairs, through the native binding of libibverbs. Its failures get their remedies here."""

import errno
import os
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from .._native import ffi, lib
from . import memlock
from .fabric import FabricUnusable, GpuRange
from .port_choice import PortChoice

PACKAGES = "`apt-get install libibverbs1 ibverbs-providers` or `dnf install libibverbs`"
REMEDIES = {
    errno.ENOMEM: memlock.REMEDY,
    errno.ENODEV: f"install its provider ({PACKAGES}), and in a container pass /dev/infiniband in",
    errno.EACCES: "give this user access to /dev/infiniband",
    # The kernel also says this of any pinning while the memlock limit is 0.
    errno.EPERM: f"give this user access to /dev/infiniband, or {memlock.REMEDY}",
    errno.EMFILE: "raise `ulimit -n`",
}

# Between a host's READs of a reader's beacon. The reader must have connected by the first.
BEACON_SECONDS = 5.0

U24 = Annotated[int, Meta(ge=0, lt=2**24)]
Size = Annotated[int, Meta(ge=0)]


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """All that the other end needs to know of a queue pair."""

    gid: Annotated[bytes, Meta(min_length=16, max_length=16)]
    lid: Annotated[int, Meta(ge=0, lt=2**16)]
    queue_pair: U24
    first_psn: U24
    mtu: Annotated[int, Meta(ge=256, le=4096)]
    reads_served: Annotated[int, Meta(ge=1, lt=2**8)]
    needs_grh: bool
    traffic_class: Annotated[int, Meta(ge=0, lt=2**8)] = 0


class RemoteRegion(msgspec.Struct, frozen=True, kw_only=True):
    address: Size
    bytes: Size
    key: Annotated[int, Meta(ge=0, lt=2**32)]


def require_library() -> None:
    if not lib.hl_verbs_load():
        raise FabricUnusable(f"The verbs fabric needs libibverbs ({_cause()}); run {PACKAGES}.")


def port_mtu(device: str, port: int) -> int:
    """The active MTU, in bytes. It opens the device, so it also proves the provider and access."""
    require_library()
    return int(_checked(lib.hl_verbs_port_mtu(os.fsencode(device), port), f"{device} port {port}"))


class QueuePair:
    """`expose`, `connect` and `loop_back` use it up, and may wait some seconds for a route."""

    def __init__(self, choice: PortChoice, traffic_class: int = 0) -> None:
        require_library()
        self._where = str(choice)
        card = ffi.new("HlVerbsCard *")
        device, port = os.fsencode(choice.port.device), choice.port.number
        self._native = _checked(
            lib.hl_verbs_open(device, port, choice.gid.index, card), self._where
        )
        self.card = Card(
            gid=bytes(card.gid),
            lid=card.lid,
            queue_pair=card.queue_pair,
            first_psn=card.first_psn,
            mtu=card.mtu,
            reads_served=card.reads_served,
            needs_grh=bool(card.needs_grh),
            traffic_class=traffic_class,
        )

    def reach(self, memory: GpuRange) -> None:
        """Comes before a region in that range is registered."""
        if memory.dmabuf is not None:
            whole = ffi.new("HlRegion *", memory.region(writable=True))
            lib.hl_verbs_use_dmabuf(self._native, whole, memory.dmabuf)

    def refusal_of(self, memory: GpuRange, *, writable: bool) -> str | None:
        """Why the NIC cannot register all of it, or None if it can."""
        self.reach(memory)
        region = ffi.new("HlRegion *", memory.region(writable=writable))
        return None if lib.hl_verbs_try_register(self._native, region) else _cause()

    def show_beacon(self) -> RemoteRegion:
        """A word by which the other end can tell that this queue pair still exists."""
        beacon = ffi.new("HlVerbsRegion *")
        _checked(lib.hl_verbs_show_beacon(self._native, beacon), self._where)
        return _remote(beacon)

    def expose(
        self, peer: Card, regions: Any, beacon: RemoteRegion | None = None
    ) -> tuple[Any, list[RemoteRegion]]:
        """Takes an `HlRegion[]`. Returns an `HlTarget *`, and what the peer needs to reach it."""
        exposed = ffi.new("HlVerbsRegion[]", len(regions))
        terms = self._take(), self._path_to(peer), regions, len(regions), exposed
        if beacon is None:
            target = lib.hl_verbs_expose(*terms)
        else:
            word = ffi.new("HlVerbsRegion *", msgspec.structs.asdict(beacon))
            target = lib.hl_verbs_expose_to_reader(*terms, word, round(1000 * BEACON_SECONDS))
        return _checked(target, self._where), [_remote(each) for each in exposed]

    def connect(self, peer: Card, regions: Sequence[RemoteRegion]) -> Any:
        """Returns an `HlEndpoint *`."""
        remote = [msgspec.structs.asdict(region) for region in regions]
        endpoint = lib.hl_verbs_connect(self._take(), self._path_to(peer), remote, len(remote))
        return _checked(endpoint, self._where)

    def loop_back(self, memory: GpuRange) -> Any:
        """Returns an `HlEndpoint *` whose one remote region is that memory."""
        self.reach(memory)
        own = ffi.new("HlRegion *", memory.region(writable=False))
        return _checked(lib.hl_verbs_loop_back(self._take(), own), self._where)

    def close(self) -> None:
        lib.hl_verbs_close(self._take())

    def _path_to(self, peer: Card) -> Any:
        """A traffic class that only one end asks for holds both ways."""
        card = ffi.new("HlVerbsCard *", msgspec.structs.asdict(peer))
        card.traffic_class = self.card.traffic_class or peer.traffic_class
        return card

    def _take(self) -> Any:
        native, self._native = self._native, ffi.NULL
        return native


def _remote(region: Any) -> RemoteRegion:
    return RemoteRegion(address=region.address, bytes=region.bytes, key=region.key)


def _checked(result: Any, where: str) -> Any:
    if not result:
        remedy = REMEDIES.get(ffi.errno, "run `hostless doctor` on both machines")
        raise FabricUnusable(f"RDMA failed on {where}: {_cause()}; {remedy}.")
    return result


def _cause() -> str:
    return os.fsdecode(ffi.string(lib.hl_verbs_error()))
