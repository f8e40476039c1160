"""Memory that processes share. It has no name in any file system, so it dies with its last user."""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._native import ffi, lib
from ..errors import HostlessError

F_SEAL_FUTURE_WRITE = 0x10  # Python's fcntl has it only from 3.13


class MemoryFile:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.fd = os.memfd_create(f"hostless-{name}", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(self.fd, size)
        except OSError as error:
            self.close()
            raise self._too_large(error, "ulimit -f") from error
        # A peer that could shrink the file could crash the device.
        self._seal(fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)

    def map(self) -> mmap.mmap:
        try:
            return mmap.mmap(self.fd, self.size)
        except OSError as error:
            raise self._too_large(error, "ulimit -v") from error

    @contextmanager
    def mapped_for_huge_pages(self) -> Iterator[int]:
        """The address of a writable mapping in which each huge page costs one fault."""
        start = lib.hl_map_aligned(self.fd, self.size)
        if start == ffi.NULL:
            raise self._too_large(OSError(ffi.errno, os.strerror(ffi.errno)), "ulimit -v")
        try:
            yield int(ffi.cast("uintptr_t", start))
        finally:
            lib.hl_unmap(start, self.size)

    def share(self) -> int:
        """Its own descriptor, with which a peer can write but not add seals."""
        with suppress(PermissionError):  # it was shared before
            self._seal(fcntl.F_SEAL_SEAL)
        return self.fd

    def share_read_only(self) -> int:
        """A new descriptor. From now on only the mappings that exist can write to the file."""
        with suppress(OSError):  # before Linux 5.1, where only the descriptor's mode protects it
            self._seal(F_SEAL_FUTURE_WRITE)
        return os.open(f"/proc/self/fd/{self.fd}", os.O_RDONLY | os.O_CLOEXEC)

    def close(self) -> None:
        os.close(self.fd)

    def _seal(self, seals: int) -> None:
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, seals)

    def _too_large(self, error: OSError, limit: str) -> HostlessError:
        return HostlessError(
            f"Cannot get {self.size / 2**20:,.0f} MiB of memory for the {self.name} "
            f"({error.strerror}); raise `{limit}` or serve a smaller model."
        )
