"""An engine's part in the KV fabric: what it shows its readers, and the mover that pulls for it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from .._native import ffi
from ..kvfabric.mover import Mover
from ..kvfabric.sources import Sources
from ..nic.cluster_key import ClusterKey
from ..nic.fabric import GpuRange
from ..nic.fabric_options import FabricOptions
from ..nic.holdings import Holdings
from ..nic.kv_offer import KvOffer
from .engine_memory import EngineMemory


@dataclass(frozen=True)
class Peering:
    holdings: Holdings | None = None
    sources: Sources | None = None


@contextmanager
def peering(
    offer: KvOffer, memory: EngineMemory, key: ClusterKey, fabric: FabricOptions, timeout: float
) -> Iterator[Peering]:
    """It makes no CUDA call. Once it is left, nothing but the device writes to the pool."""
    assert memory.directory
    pool = memory.kv_pool
    holdings = Holdings(offer, memory.directory, memory.status, pool if offer.serves else None)
    if not offer.pulls:
        yield Peering(holdings)
        return
    assert pool
    assert memory.pulls
    into = pool if isinstance(pool, GpuRange) else None
    with ExitStack() as stack:
        if isinstance(pool, GpuRange):
            address = pool.address
        else:
            address = stack.enter_context(pool.mapped_for_huge_pages())
        doorbells = memory.rings_doorbells
        mover = Mover(
            memory.pointer("HlPullPage *", memory.pulls),
            address,
            offer.blocks * offer.block_bytes,
            offer.block_bytes,
            ffi.addressof(memory.pointer("HlDirectoryHead *", memory.directory), "mover"),
            timeout,
            wakes_mover=memory.mover_doorbell if doorbells else None,
            wakes_device=memory.doorbell if doorbells else None,
            on_gpu=into is not None,
        )
        stack.callback(mover.close)
        sources = stack.enter_context(closing(Sources(mover, key, fabric, offer, into)))
        yield Peering(holdings, sources)
