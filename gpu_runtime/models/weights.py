"""How a device gets a model's weights: a few rows at a time, in the type they were stored in."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...kernels.operations import Tensor

CHUNK_BYTES = 8 << 20


class Dtype(Enum):
    """The values are safetensors' names."""

    BF16 = "BF16"
    F16 = "F16"
    F32 = "F32"

    @property
    def itemsize(self) -> int:
        return 4 if self is Dtype.F32 else 2

    @property
    def storage(self) -> np.dtype[Any]:
        """The type of a chunk's array: the raw bits, for the 16-bit types."""
        return np.dtype(np.float32 if self is Dtype.F32 else np.uint16)


class Weights(Protocol):
    def dtype(self, tensor: Tensor) -> Dtype: ...

    def chunks(self, tensor: Tensor) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yields (first row, C-contiguous whole rows) in order; a vector comes as one chunk.

        An array is valid only until the next is asked for.
        """


def chunk_shapes(tensor: Tensor, dtype: Dtype) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each chunk's first row and shape. No chunk is larger than the first."""
    if len(tensor.shape) == 1:
        yield 0, tensor.shape
        return
    rows, columns = tensor.shape
    most = max(1, CHUNK_BYTES // (columns * dtype.itemsize))
    for first in range(0, rows, most):
        yield first, (min(most, rows - first), columns)


def to_float32(array: NDArray[Any], dtype: Dtype) -> NDArray[np.float32]:
    """Always a copy, so it outlives the chunk."""
    if dtype is Dtype.BF16:
        bits = array.astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32)
    return (array.view(np.float16) if dtype is Dtype.F16 else array).astype(np.float32)


def from_float32(array: NDArray[np.float32], dtype: Dtype) -> NDArray[Any]:
    """Rounds finite values to the nearest, ties to even."""
    if dtype is Dtype.BF16:
        bits = array.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return array.astype(np.float16).view(np.uint16) if dtype is Dtype.F16 else array
