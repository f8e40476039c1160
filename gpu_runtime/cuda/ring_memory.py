"""Puts the rings where both the GPU and each peer can reach them.

The slots of shm and tcp peers, and all else of an `EngineMemory`, are pinned host memory.
Peers on verbs get a second set of slots in GPU memory, if the NIC can reach that.
"""

import logging
import mmap
from contextlib import ExitStack
from dataclasses import dataclass

from ...nic.engine_fabrics import EngineFabrics
from ...nic.memory_file import MemoryFile
from ...ringbuf.slot_shape import SlotShape
from ..engine_memory import EngineMemory
from ..rounding import round_up
from .driver import Gpu
from .gpudirect import GPU_PAGE, NO_PORT, NoGpuDirect, offer_to_nic, way_of, whole_pages

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RingAddresses:
    """As the GPU sees them. Zero stands for what the engine lacks."""

    control: int
    status: int
    slots: tuple[int, ...]
    device_slots: tuple[int, ...]
    directory: int
    pulls: int
    contents: int


def device_bytes(shape: SlotShape, connections: int) -> int:
    return connections * whole_pages(shape.slot_bytes) + GPU_PAGE


class RingMemory:
    """Make it before launch, and close it after the device has ended."""

    def __init__(self, gpu: Gpu, memory: EngineMemory, fabrics: EngineFabrics | None) -> None:
        self._gpu, self._memory = gpu, memory
        self._port = fabrics.rdma_port if fabrics else None
        self._exports = ExitStack()
        memory.rings_doorbells = False
        control, status, *slots = map(self._pin, (memory.control, memory.status, *memory.slots))
        kv = map(self._pin, (memory.directory, memory.pulls, memory.contents))
        device_slots = [0] * len(slots)
        try:
            device_slots = self._place_slots_on_gpu()
        except NoGpuDirect as reason:
            self.description = f"rings in pinned host memory ({reason})"
        self.addresses = RingAddresses(control, status, tuple(slots), tuple(device_slots), *kv)

    def offer_kv_pool(self, address: int, size: int) -> None:
        """Both are multiples of GPU_PAGE. It is exported now, since nothing can be after launch."""
        if self._port is None:
            raise NoGpuDirect(NO_PORT)
        # Writable, since the mover's READs land in it. No peer is given that right.
        pool = offer_to_nic(self._gpu, self._port, address, size, self._exports, writable=True)
        self._memory.kv_pool = pool
        log.info("The NIC can reach the KV pool, by %s", way_of(pool))

    def close(self) -> None:
        self._exports.close()

    def _pin(self, file: MemoryFile | None) -> int:
        if file is None:
            return 0
        address = int(self._memory.pointer("uintptr_t", file))
        return self._gpu.map_host(address, round_up(file.size, mmap.PAGESIZE))

    def _place_slots_on_gpu(self) -> list[int]:
        if self._port is None:
            raise NoGpuDirect(NO_PORT)
        stride, count = whole_pages(self._memory.slots[0].size), len(self._memory.slots)
        first = whole_pages(self._gpu.allocate(count * stride + GPU_PAGE))
        self._gpu.fill(first, count * stride)
        self._gpu.synchronize()
        slots = offer_to_nic(
            self._gpu, self._port, first, count * stride, self._exports, writable=True
        )
        self._memory.gpu_slots = slots
        self.description = f"rings of verbs peers in GPU memory, by {way_of(slots)}"
        if slots.reorders_writes:
            self.description += ", with a READ to order their WRITEs"
        return [first + index * stride for index in range(count)]
