"""Memory that processes share. It has no name in any file system, so it dies with its last user."""

import fcntl
import mmap
import os

from ..errors import HostlessError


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
        seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, seals)

    def map(self) -> mmap.mmap:
        try:
            return mmap.mmap(self.fd, self.size)
        except OSError as error:
            raise self._too_large(error, "ulimit -v") from error

    def open_read_only(self) -> int:
        return os.open(f"/proc/self/fd/{self.fd}", os.O_RDONLY | os.O_CLOEXEC)

    def close(self) -> None:
        os.close(self.fd)

    def _too_large(self, error: OSError, limit: str) -> HostlessError:
        return HostlessError(
            f"Cannot get {self.size / 2**20:,.0f} MiB of memory for the {self.name} "
            f"({error.strerror}); raise `{limit}` or serve a smaller model."
        )
