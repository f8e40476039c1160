"""Which blocks a pool holds, where, and in what order of use. It writes what readers see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._native import ffi, lib
from ...nic.memory_file import MemoryFile
from .index import SURVIVOR

MEMORY: int = lib.HL_TIER_MEMORY
DISK: int = lib.HL_TIER_DISK


class Catalogue:
    """An entry below `blocks` is a block in memory, and entry `blocks + n` is place n on disk.

    `csrc/scheduler/catalogue_api.h` has each method's contract.
    """

    def __init__(self, blocks: int, places: int, survivors: Any = None) -> None:
        self.blocks, self.places, self.entries = blocks, places, blocks + places
        layout = lib.hl_directory_layout(blocks, self.entries)
        self.directory = MemoryFile("directory", layout.bytes)
        self.status_region = MemoryFile("status", ffi.sizeof("HlStatusRegion"))
        self.head = ffi.from_buffer("HlDirectoryHead *", self.directory.map())
        self._region = ffi.from_buffer("HlStatusRegion *", self.status_region.map())
        self._workspace = np.zeros(lib.hl_catalogue_bytes(blocks, self.entries), np.uint8)
        survivors = np.empty(0, SURVIVOR) if survivors is None else survivors
        self._native = lib.hl_catalogue_start(
            ffi.from_buffer(self._workspace.data),
            self.head,
            self._region,
            blocks,
            self.entries,
            ffi.from_buffer("HlSurvivor[]", survivors),
            len(survivors),
        )
        # `report` publishes these.
        self.status = ffi.new("HlStatus *", {"total_blocks": max(blocks, places)})
        self.load = ffi.new("HlLoad *")
        self.report()

    def find(self, tier: int, name: bytes) -> int | None:
        entry: int = lib.hl_catalogue_find(self._native, tier, name)
        return None if entry < 0 else entry

    def holds(self, name: bytes) -> bool:
        return self.find(MEMORY, name) is not None or self.find(DISK, name) is not None

    def take(self, tier: int, count: int) -> list[int]:
        taken = ffi.new("uint32_t[]", count)
        return list(taken[0 : lib.hl_catalogue_take(self._native, tier, count, taken)])

    def publish(self, entry: int, name: bytes) -> None:
        lib.hl_catalogue_publish(self._native, entry, name)

    def give_back(self, entry: int) -> None:
        lib.hl_catalogue_give_back(self._native, entry)

    def pin(self, entry: int) -> None:
        lib.hl_catalogue_pin(self._native, entry, 1)

    def unpin(self, entry: int) -> None:
        lib.hl_catalogue_pin(self._native, entry, -1)

    def drop(self, entry: int) -> None:
        lib.hl_catalogue_drop(self._native, entry)

    def stamp(self, entry: int) -> int:
        return int(lib.hl_catalogue_stamp(self._native, entry))

    def use(self, names: Sequence[bytes]) -> None:
        lib.hl_catalogue_use(self._native, b"".join(names), len(names))

    def report(self) -> None:
        self.status.heartbeat += 1
        self.status.free_blocks = self.status.total_blocks - self.load.reserved_blocks
        lib.hl_catalogue_report(self._native, self.status, self.load)

    def close(self) -> None:
        self.directory.close()
        self.status_region.close()
