"""Lets a NIC reach GPU memory: by dma-buf, or else by nvidia-peermem, whichever works."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

from cuda.bindings import driver

from ...errors import HostlessError
from ...nic.fabric import GpuRange
from ...nic.port_choice import PortChoice
from ...nic.verbs_library import QueuePair
from ..rounding import round_up
from .driver import CudaError, Gpu, call

# The unit in which the driver pins GPU memory, and a multiple of any host's page.
GPU_PAGE = 64 * 1024
ORDERED_FOR_OWNER = driver.CUGPUDirectRDMAWritesOrdering.CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
REMEDY = "use NVIDIA's open kernel modules with Linux 5.12 or later, or `modprobe nvidia-peermem`"
NO_PORT = "no RDMA port is in use"


class NoGpuDirect(Exception):  # noqa: N818
    """Its text is why."""


def whole_pages(size: int) -> int:
    return round_up(size, GPU_PAGE)


def way_of(memory: GpuRange) -> str:
    return "nvidia-peermem" if memory.dmabuf is None else "dma-buf"


def offer_to_nic(
    gpu: Gpu, port: PortChoice, address: int, size: int, exports: ExitStack, *, writable: bool
) -> GpuRange:
    """The range is whole pages of one allocation. `exports` gets the dma-buf to close."""
    if not gpu.attribute("GPU_DIRECT_RDMA_SUPPORTED"):
        raise NoGpuDirect(f"{gpu.chip.name} has no GPUDirect RDMA")
    unordered = gpu.attribute("GPU_DIRECT_RDMA_WRITES_ORDERING") < ORDERED_FOR_OWNER
    plain = GpuRange(address, size, dmabuf=None, reorders_writes=unordered)
    try:
        # So that the driver's own fills and copies have ended when their calls return.
        sync = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
        call("cuPointerSetAttribute", 1, sync, address)
        with ExitStack() as on_failure:
            exported, dmabuf_refusal = _export(gpu, plain, on_failure)
            if exported and not (dmabuf_refusal := _refusal(port, exported, writable)):
                exports.enter_context(on_failure.pop_all())
                return exported
        if not (peermem_refusal := _refusal(port, plain, writable)):
            return plain
    except HostlessError as error:
        raise NoGpuDirect(str(error).rstrip(".")) from error
    raise NoGpuDirect(
        f"by dma-buf, {dmabuf_refusal}, and by nvidia-peermem, {peermem_refusal}; {REMEDY}"
    )


def try_a_page(gpu: Gpu, port: PortChoice | None) -> GpuRange:
    """Finds out whether and how the NIC reaches GPU memory. The range is good for nothing else."""
    if port is None:
        raise NoGpuDirect(NO_PORT)
    page = whole_pages(gpu.allocate(2 * GPU_PAGE))
    with ExitStack() as exports:
        return offer_to_nic(gpu, port, page, GPU_PAGE, exports, writable=True)


def _export(gpu: Gpu, memory: GpuRange, files: ExitStack) -> tuple[GpuRange | None, str | None]:
    """The range with its dma-buf, or else why there is none."""
    if not gpu.attribute("DMA_BUF_SUPPORTED"):
        return None, "the driver exports none"
    kind = driver.CUmemRangeHandleType.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
    try:
        fd = call("cuMemGetHandleForAddressRange", memory.address, memory.size, kind, 0)
    except CudaError as error:
        return None, f"the export failed with {error.name}"
    files.callback(os.close, fd)
    return replace(memory, dmabuf=fd), None


def _refusal(port: PortChoice, memory: GpuRange, writable: bool) -> str | None:
    with closing(QueuePair(port)) as pair:
        return pair.refusal_of(memory, writable=writable)
