"""One model's blocks on disk, at format 1. docs/pool.md describes it.

Nothing here relies on the order in which writes reach the disk: a block counts only if its bytes
and name give the digest in its record.
"""

import errno
import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from . import index
from .index import RECORD_BYTES, Record

log = logging.getLogger(__name__)

FORMAT = 1
DESCRIPTION, INDEX, BLOCKS = "store.json", "index", "blocks"
LONGEST_DESCRIPTION = 2**20
SCAN_RECORDS = 2**16
_OWN_FILE = os.O_CLOEXEC | os.O_NOFOLLOW | os.O_NONBLOCK


class _Description(msgspec.Struct):
    format: int


def format_of(store: Path) -> int | None:
    """None if its description is missing or damaged."""
    try:
        with open(os.open(store / DESCRIPTION, os.O_RDONLY | _OWN_FILE), "rb") as file:
            return msgspec.json.decode(file.read(LONGEST_DESCRIPTION), type=_Description).format
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def places_in(size: int, block_bytes: int) -> int:
    return size // (block_bytes + RECORD_BYTES)


class Store:
    """One thread may write while others read, but never the place that is being written."""

    def __init__(self, path: Path, block_bytes: int) -> None:
        self.path, self.block_bytes = path, block_bytes
        self._index = self._blocks = -1
        self._files = ExitStack()
        self._described = format_of(path) == FORMAT

    def load(self, places: int) -> Any:
        """Cuts it to `places`, and reads the index alone. Returns survivors, oldest first."""
        runs, damaged = [np.empty(0, index.SURVIVOR)], 0
        try:
            if self.path.exists():
                self._open()
                self._cut(places)
                for first in range(0, os.fstat(self._index).st_size // RECORD_BYTES, SCAN_RECORDS):
                    data = os.pread(self._index, SCAN_RECORDS * RECORD_BYTES, first * RECORD_BYTES)
                    sound, unsound = index.scan(data, first)
                    whole = sound["place"] < os.fstat(self._blocks).st_size // self.block_bytes
                    runs.append(sound[whole])
                    damaged += unsound + int(np.count_nonzero(~whole))
        except OSError as error:
            log.warning("Cannot read all of %s (%s)", self.path, error.strerror)
        if damaged:
            log.warning("Dropped %d damaged blocks of %s", damaged, self.path)
        survivors = np.concatenate(runs)
        return survivors[np.argsort(survivors["stamp"])]

    def write(self, place: int, name: bytes, stamp: int, data: memoryview) -> None:
        """Raises OSError, after which the place holds nothing that can be counted on."""
        self._open()
        self._describe()
        # First, so that a restart does not offer a block whose bytes are gone.
        _write_all(self._index, index.BLANK, place * RECORD_BYTES)
        _write_all(self._blocks, data, place * self.block_bytes)
        self._put(place, Record(name, _digest(name, data), stamp))

    def read(self, place: int, name: bytes, into: memoryview) -> bool:
        """If false, `into` holds rubbish and the block is dropped."""
        with suppress(OSError):
            record = self._record(place, name)
            whole = record and _read_all(self._blocks, into, place * self.block_bytes)
            if record and whole and _digest(name, into) == record.digest:
                return True
        with suppress(OSError):
            _write_all(self._index, index.BLANK, place * RECORD_BYTES)
        return False

    def restamp(self, place: int, name: bytes, stamp: int) -> None:
        with suppress(OSError):  # it only orders evictions
            if record := self._record(place, name):
                self._put(place, record._replace(stamp=stamp))

    def sync(self) -> None:
        """Also frees the page cache, which would hold a second copy of the pool's memory."""
        if self._blocks >= 0:
            os.fdatasync(self._blocks)
            os.fdatasync(self._index)
            os.posix_fadvise(self._blocks, 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        self._index = self._blocks = -1
        self._files.close()

    def _open(self) -> None:
        if self._blocks >= 0:
            return
        self.path.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as files:
            os.fchmod(_opened(self.path, os.O_RDONLY | os.O_DIRECTORY, files), 0o700)
            both = [self._own(name, files) for name in (INDEX, BLOCKS)]
            self._index, self._blocks = both
            self._files = files.pop_all()

    def _own(self, name: str, files: ExitStack) -> int:
        fd = _opened(self.path / name, os.O_RDWR | os.O_CREAT, files)
        os.fchmod(fd, 0o600)
        return fd

    def _describe(self) -> None:
        if self._described:
            return
        text = msgspec.json.encode({"format": FORMAT, "block_bytes": self.block_bytes}) + b"\n"
        with ExitStack() as files:
            fd = self._own(DESCRIPTION, files)
            _write_all(fd, text, 0)
            os.ftruncate(fd, len(text))
        self._described = True

    def _cut(self, places: int) -> None:
        if (before := os.fstat(self._index).st_size // RECORD_BYTES) > places:
            log.warning(
                "Cutting %s from %d blocks to %d for --disk-size", self.path, before, places
            )
        for fd, size in ((self._index, RECORD_BYTES), (self._blocks, self.block_bytes)):
            if os.fstat(fd).st_size > places * size:
                os.ftruncate(fd, places * size)

    def _record(self, place: int, name: bytes) -> Record | None:
        record = index.unpack(os.pread(self._index, RECORD_BYTES, place * RECORD_BYTES), place)
        return record if record and record.name == name else None

    def _put(self, place: int, record: Record) -> None:
        _write_all(self._index, record.pack(place), place * RECORD_BYTES)


def _opened(path: Path, flags: int, files: ExitStack) -> int:
    fd = os.open(path, flags | _OWN_FILE, 0o600)
    files.callback(os.close, fd)
    return fd


def _digest(name: bytes, data: memoryview) -> int:
    hasher = xxhash.xxh3_64(name)
    hasher.update(data)  # which lets go of the GIL
    return hasher.intdigest()


def _write_all(fd: int, data: bytes | memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        if not (written := os.pwrite(fd, data[done:], offset + done)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        done += written


def _read_all(fd: int, into: memoryview, offset: int) -> bool:
    done = 0
    while done < len(into) and (got := os.preadv(fd, [into[done:]], offset + done)):
        done += got
    return done == len(into)
