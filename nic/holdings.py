"""What a node shows its readers."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from .._native import ffi, lib
from .fabric import GpuRange
from .kv_offer import KvOffer
from .memory_file import MemoryFile


@dataclass(frozen=True)
class Holdings:
    offer: KvOffer
    directory: MemoryFile
    status: MemoryFile
    blocks: MemoryFile | GpuRange | None  # None if no mover can read them


class SharedHoldings:
    """The holdings as read-only descriptors and regions, in the order of `HL_REGION_`.

    It seals the files, so whoever writes to them must have mapped them before.
    """

    def __init__(self, holdings: Holdings) -> None:
        self.offer = holdings.offer
        self.fds: list[int] = []
        self.regions: list[tuple[Any, ...]] = []  # the fields of each `HlRegion`
        self.has_blocks = holdings.blocks is not None
        self.gpu_range = holdings.blocks if isinstance(holdings.blocks, GpuRange) else None
        with ExitStack() as resources:
            for file in (holdings.directory, holdings.status, holdings.blocks):
                if isinstance(file, MemoryFile):
                    self._share(file, resources)
            self._resources = resources.pop_all()
        if self.gpu_range:
            self.regions.append(self.gpu_range.region(writable=False))

    def prepare_to_pin_blocks(self) -> None:
        """Pinned pages can no longer be joined into huge ones, and small ones are slow to pin."""
        if self.has_blocks and not self.gpu_range:
            base, size, _ = self.regions[lib.HL_REGION_BLOCKS]
            lib.hl_use_huge_pages(base, size)

    def close(self) -> None:
        self._resources.close()

    def _share(self, file: MemoryFile, resources: ExitStack) -> None:
        # Writable, though no peer is given that right: Linux 6.1 pins no other shared mapping.
        base = ffi.cast("uint8_t *", resources.enter_context(file.mapped_for_huge_pages()))
        fd = file.share_read_only()
        resources.callback(os.close, fd)
        self.fds.append(fd)
        self.regions.append((base, file.size, False))
