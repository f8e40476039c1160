"""Seeded random weights, for measuring a model's shape without its checkpoint."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ...kernels.operations import Tensor
from .settings import Settings
from .weights import Dtype, chunk_shapes, from_float32

DTYPE_NAMES = {"bfloat16": Dtype.BF16, "float16": Dtype.F16, "float32": Dtype.F32}
_MANTISSA_BITS = {Dtype.BF16: 7, Dtype.F16: 10, Dtype.F32: 23}


def config_dtype(config: Settings) -> Dtype:
    key = "dtype" if "dtype" in config else "torch_dtype"
    name = config.text(key, "bfloat16").removeprefix("torch.")
    if name not in DTYPE_NAMES:
        raise config.invalid(key, "one of " + ", ".join(DTYPE_NAMES))
    return DTYPE_NAMES[name]


@dataclass(frozen=True)
class DummyWeights:
    stored_as: Dtype
    seed: int

    def dtype(self, tensor: Tensor) -> Dtype:
        return self.stored_as

    def chunks(self, tensor: Tensor) -> Iterator[tuple[int, NDArray[Any]]]:
        random = np.random.SFC64(xxhash.xxh3_128_intdigest(f"{self.seed} {tensor.name}".encode()))
        for first, shape in chunk_shapes(tensor, self.stored_as):
            if len(shape) == 1:
                yield first, self._vector(random, tensor)
            else:
                yield first, self._rows(random, *shape)

    def _vector(self, random: np.random.BitGenerator, tensor: Tensor) -> NDArray[Any]:
        centre = 0 if tensor.name.endswith(".bias") else 1
        values = np.random.Generator(random).uniform(centre - 0.1, centre + 0.1, tensor.shape)
        return from_float32(values.astype(np.float32), self.stored_as)

    def _rows(self, random: np.random.BitGenerator, rows: int, columns: int) -> NDArray[Any]:
        """Raw random bits become floats in two passes, far faster than drawing and rounding.

        The sign, the mantissa and the exponent's lowest bit stay random, so magnitudes run from
        `least` to four times that. They are near 1 / sqrt(columns), which keeps a vector's size.
        """
        dtype, count = self.stored_as, rows * columns
        unsigned = np.dtype(f"u{dtype.itemsize}")
        bits = random.random_raw(math.ceil(count * dtype.itemsize / 8)).view(unsigned)[:count]
        least = np.array([2.0 ** round(math.log2(0.4 / math.sqrt(columns)))], np.float32)
        sign = 1 << (8 * dtype.itemsize - 1)
        bits &= sign | ((2 << _MANTISSA_BITS[dtype]) - 1)
        bits += from_float32(least, dtype).view(unsigned)
        return bits.view(dtype.storage).reshape(rows, columns)
