"""One safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...errors import HostlessError
from ...kernels.operations import Tensor
from .files import damaged, quoted, refuse_lfs_pointer, shown, unreadable
from .weights import Dtype, chunk_shapes

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


@dataclass(frozen=True)
class StoredTensor:
    tensor: Tensor
    dtype_name: str
    path: Path
    offset: int
    file_version: tuple[int, int]

    def chunks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Reads, and does not map: a mapped file that shrinks would end the process."""
        dtype = Dtype(self.dtype_name)
        shapes = list(chunk_shapes(self.tensor, dtype))
        buffer = np.empty(shapes[0][1], dtype.storage)
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                for first, shape in shapes:
                    chunk = buffer[: shape[0]]
                    whole = file.readinto(chunk.data) == chunk.nbytes
                    if not whole or _version(os.fstat(file.fileno())) != self.file_version:
                        raise HostlessError(
                            f"{shown(self.path)} changed while it was being loaded; "
                            "start again once nothing is writing to it"
                        )
                    yield first, chunk
        except OSError as error:
            raise unreadable(self.path, error) from None


def read_shard(path: Path) -> list[StoredTensor]:
    """Reads the header, and checks that it describes exactly the bytes that follow."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            length = _header_length(path, file.read(64), status.st_size)
            file.seek(8)
            entries = _parse_header(path, file.read(length))
    except OSError as error:
        raise unreadable(path, error) from None
    start = 8 + length
    expected = start + _data_length(path, entries)
    if status.st_size != expected:
        state = "is truncated" if status.st_size < expected else "has bytes after its last tensor"
        raise damaged(path, f"{state}: it has {status.st_size:,} bytes and needs {expected:,}")
    return [
        StoredTensor(
            Tensor(name, entry.shape),
            entry.dtype,
            path,
            start + entry.data_offsets[0],
            _version(status),
        )
        for name, entry in entries.items()
    ]


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _header_length(path: Path, start: bytes, file_size: int) -> int:
    refuse_lfs_pointer(path, start)
    length = int.from_bytes(start[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise damaged(path, "is not a safetensors file")
    if 8 + length > file_size:
        raise damaged(path, f"is truncated: it ends inside its header, after {file_size:,} bytes")
    return length


def _parse_header(path: Path, header: bytes) -> dict[str, _Entry]:
    try:
        raw = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
        raw.pop("__metadata__", None)
        return {name: msgspec.json.decode(entry, type=_Entry) for name, entry in raw.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise damaged(path, "has a damaged header") from None


def _data_length(path: Path, entries: dict[str, _Entry]) -> int:
    """The format has no gaps and no overlaps between tensors."""
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        first, last = entry.data_offsets
        size = last - first  # tensors of other types are refused by name, or never read
        if entry.dtype in Dtype.__members__:
            size = math.prod(entry.shape) * Dtype(entry.dtype).itemsize
        if (first, last) != (end, end + size):
            raise damaged(path, f"has a damaged header: the offsets of {quoted(name)} do not fit")
        end = last
    return end
