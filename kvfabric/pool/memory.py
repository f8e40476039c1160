"""The memory that a pool's blocks lie in."""

import os

from ..._native import ffi, lib
from ...errors import HostlessError
from ...nic.memory_file import MemoryFile
from .sizes import shown


class Memory:
    """It takes up room only as it comes into use."""

    def __init__(self, blocks: int, block_bytes: int) -> None:
        self.block_bytes = block_bytes
        size = blocks * block_bytes
        self.file = MemoryFile("pool", size)
        self._mapping = lib.hl_map_aligned(self.file.fd, size)
        if not self._mapping:
            raise HostlessError(
                f"Cannot map {shown(size)} for the pool ({os.strerror(ffi.errno)}); "
                "raise `ulimit -v` or lower --memory."
            )
        self._bytes = memoryview(ffi.buffer(self._mapping, size))
        self.address = int(ffi.cast("uintptr_t", self._mapping))

    def block(self, block: int) -> memoryview:
        return self._bytes[block * self.block_bytes : (block + 1) * self.block_bytes]

    def close(self) -> None:
        lib.hl_unmap(self._mapping, self.file.size)
        self.file.close()
