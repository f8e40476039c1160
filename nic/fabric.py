"""What every fabric gives the two ends of a connection. Transfers are in `csrc/fabric/`."""

from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._native import ffi, lib
from ..errors import HostlessError
from .memory_file import MemoryFile


class FabricUnusable(HostlessError):  # noqa: N818
    """This fabric does not join the two ends, though another may."""


class SlotsTaken(HostlessError):  # noqa: N818
    def __init__(self) -> None:
        super().__init__(
            "All of the engine's connection slots are taken; stop a frontend. Each of a frontend's "
            "--workers takes a slot, and the engine's --max-frontends makes more."
        )


@dataclass(frozen=True)
class GpuRange:
    """GPU memory that a NIC can reach, and the host cannot."""

    address: int
    size: int
    dmabuf: int | None  # a descriptor; None where nvidia-peermem serves instead
    reorders_writes: bool  # a running kernel may see a NIC's WRITEs out of order

    def region(
        self, offset: int = 0, size: int | None = None, *, writable: bool
    ) -> tuple[Any, ...]:
        """The fields of an `HlRegion`."""
        base = ffi.cast("uint8_t *", self.address + offset)
        return base, self.size if size is None else size, writable


@dataclass(frozen=True)
class Lease:
    """One connection slot, for one peer."""

    index: int
    epoch: int
    slot: MemoryFile
    doorbell: int  # that the device rings
    regions: Any  # an `HlRegion[]`: the slot and the status region, as this process maps them
    gpu_range: GpuRange | None = None  # that the slot lies in, if not in `slot`
    report: Any = None  # the slot's word of `HlControl.report`

    @property
    def name(self) -> str:
        return f"Slot {self.index}"

    @property
    def header(self) -> Any:
        """The `HlSlotHeader *` of a slot in the host's memory. The peer can write all of it."""
        assert self.gpu_range is None
        return ffi.cast("HlSlotHeader *", self.regions[lib.HL_REGION_SLOT].base)

    def state(self) -> int:
        if self.gpu_range:
            return int(lib.hl_load_counter(self.report) % lib.HL_SETTLED)
        left = self.header.frontend.farewell == self.epoch  # which the device may not have seen yet
        return int(lib.HL_SLOT_LEFT if left else self.header.device.state)


class Slots(Protocol):
    """The engine's memory, as a fabric lends it out."""

    status: MemoryFile  # every peer may read it
    doorbell: int  # that wakes the device
    rings_doorbells: bool  # as a GPU cannot

    def lease(self, *, polled: bool = False) -> Lease | None:
        """None if every slot is taken. `polled` says that the peer comes through a NIC, so it rings
        no doorbell, and can reach a slot in GPU memory.
        """

    def give_back(self, lease: Lease) -> None:
        """Only once its peer can no longer reach the slot."""


class Access(Protocol):
    """What one peer may reach: a frontend's `Lease`, or a reader's `View`."""

    @property
    def name(self) -> str: ...

    @property
    def epoch(self) -> int: ...

    @property
    def regions(self) -> Any: ...

    @property
    def gpu_range(self) -> GpuRange | None: ...


class Lender(Protocol):
    """Lends to one kind of peer, on the fabrics that can take access back."""

    @property
    def doorbell(self) -> int:
        """To ring after a peer's WRITEs."""

    def lend(self, expose: Callable[[Access], Any], *, polled: bool) -> Access | None:
        """`expose` returns an `HlTarget *` for the regions. None if there is no room."""


@dataclass(frozen=True)
class LentFiles:
    epoch: int
    fds: Sequence[int]  # the regions', then any doorbells
    give_back: Callable[[], None]  # once the peer has let go
    polled: bool = False


class FileLender(Protocol):
    """Lends to one kind of peer, on `shm`."""

    def lend_files(self) -> LentFiles | None:
        """None if there is no room."""


class SocketListener(Protocol):
    """The host's end of a fabric whose peers come through a socket of its own."""

    def watched(self) -> list[int]: ...

    def handle(self, readable: Container[int]) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """A frontend's way into one slot, or a reader's into a node's holdings."""

    endpoint: Any  # an `HlEndpoint *`, which its taker must close
    epoch: int
    description: str  # for the log, starting with the fabric's name
    doorbell: int | None = None  # readable when the device has news
    hang_up: int | None = None  # readable when the engine is gone
    reorders_writes: bool = False
    socket: int | None = None  # the endpoint's own, on tcp
    resources: ExitStack = field(default_factory=ExitStack)  # to close after the endpoint
