"""The memory through which the host and the frontends reach the device, and who holds each slot."""

import os
import secrets
from typing import Any

from .._native import ffi, lib
from ..nic.fabric import GpuRange, Lease
from ..nic.memory_file import MemoryFile
from ..ringbuf.slot_shape import SlotShape
from ..ringbuf.status import Status


class EngineMemory:
    """All of it is made before launch: a GPU can be given nothing afterwards."""

    def __init__(
        self,
        shape: SlotShape,
        connections: int,
        *,
        directory_blocks: int = 0,
        pulls: bool = False,
        contents: bool = False,
    ) -> None:
        self.control = MemoryFile("control", ffi.sizeof("HlControl"))
        self.status = MemoryFile("status", ffi.sizeof("HlStatusRegion"))
        self.slots = [MemoryFile("slot", shape.slot_bytes) for _ in range(connections)]
        self.directory = self.pulls = self.contents = None
        if directory_blocks:
            layout = lib.hl_directory_layout(directory_blocks, directory_blocks)
            self.directory = MemoryFile("directory", layout.bytes)
        if pulls:
            self.pulls = MemoryFile("pulls", ffi.sizeof("HlPullPage"))
        if contents:
            self.contents = MemoryFile("contents", ffi.sizeof("HlContentsLog"))
        self.doorbell = _new_doorbell()
        self.mover_doorbell = _new_doorbell()
        self.slot_doorbells = [_new_doorbell() for _ in self.slots]
        files = (self.control, self.status, self.directory, self.pulls, self.contents, *self.slots)
        self._mapped = {file: ffi.from_buffer("uint8_t[]", file.map()) for file in files if file}
        self._control = self.pointer("HlControl *", self.control)
        self._status_page = self.pointer("HlStatus *", self.status)
        self._polled: set[int] = set()
        # A GPU changes these before launch.
        self.rings_doorbells = True
        self.gpu_slots: GpuRange | None = None  # a second set, evenly spaced, for peers on verbs
        # The device sets this as it launches, if a peer can reach its blocks.
        self.kv_pool: MemoryFile | GpuRange | None = None
        # From a random start, so that no epoch of an earlier run is valid in this one.
        self._last_lease = 2 * secrets.randbits(60)

    def pointer(self, c_type: str, file: MemoryFile) -> Any:
        """To one of its files. It is valid for as long as this object is."""
        return ffi.cast(c_type, self._mapped[file])

    def lease(self, *, polled: bool = False) -> Lease | None:
        for index, slot in enumerate(self.slots):
            current = self._control.lease[index]
            if (
                current % 2 == 0
                and lib.hl_load_counter(self._control.lease_taken + index) == current
            ):
                os.pwrite(slot.fd, bytes(ffi.sizeof("HlSlotHeader")), 0)
                self._last_lease += 2
                epoch = self._last_lease + 1
                if polled:
                    self._polled.add(index)
                gpu_range = self.gpu_slots if polled else None
                lib.hl_store_counter(self._control.in_device_memory + index, bool(gpu_range))
                self._set_lease(index, epoch)
                regions, report = self._regions(index, gpu_range), self._control.report + index
                doorbell = self.slot_doorbells[index]
                return Lease(index, epoch, slot, doorbell, regions, gpu_range, report)
        return None

    def give_back(self, lease: Lease) -> None:
        self._polled.discard(lease.index)
        self._set_lease(lease.index, lease.epoch + 1)

    def drain(self) -> None:
        """From now on the device refuses new requests."""
        self._tell_device(ffi.addressof(self._control, "command"), lib.HL_DRAIN)

    def is_settled(self) -> bool:
        """Whether, since `drain`, every frontend has had its requests end and read their events."""
        reports = [lib.hl_load_counter(self._control.report + i) for i in range(len(self.slots))]
        return lib.HL_SLOT_OPEN not in reports

    def stop(self) -> None:
        self._tell_device(ffi.addressof(self._control, "command"), lib.HL_STOP)

    def read_status(self) -> Status | None:
        """None before the device has started, and while it writes the page."""
        page = ffi.new("HlStatus *")
        return Status.from_native(page) if lib.hl_copy_status(self._status_page, page) else None

    def close(self) -> None:
        for file in self._mapped:
            file.close()
        for doorbell in (self.doorbell, self.mover_doorbell, *self.slot_doorbells):
            os.close(doorbell)

    def _regions(self, index: int, gpu_range: GpuRange | None) -> Any:
        size = self.slots[index].size
        slot: tuple[Any, ...] = (self._mapped[self.slots[index]], size, True)
        if gpu_range:
            slot = gpu_range.region(index * gpu_range.size // len(self.slots), size, writable=True)
        status = (self._mapped[self.status], self.status.size, False)
        return ffi.new("HlRegion[]", [slot, status])

    def _set_lease(self, index: int, value: int) -> None:
        lib.hl_store_counter(ffi.addressof(self._control, "polled_leases"), len(self._polled))
        self._tell_device(self._control.lease + index, value)

    def _tell_device(self, word: Any, value: int) -> None:
        lib.hl_store_counter(word, value)
        os.eventfd_write(self.doorbell, 1)


def _new_doorbell() -> int:
    return os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
