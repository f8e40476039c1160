"""Reads a program's weights for a device, with a progress bar, and fingerprints them on the way."""

import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from ...kernels.operations import Constants, Matrix, StepProgram, Vector
from .weights import Dtype, Weights, to_float32

Weight = Matrix | Vector | Constants


class Chunk(NamedTuple):
    part: int  # which of the weight's tensors
    first: int  # row within that tensor
    dtype: Dtype
    rows: NDArray[Any]  # valid until the next chunk is asked for


def program_weights(program: StepProgram) -> list[Weight]:
    """Each once, in the order of first use."""
    operands = (operand for op in program.operations for operand in vars(op).values())
    return list(dict.fromkeys(operand for operand in operands if isinstance(operand, Weight)))


class WeightReader:
    """Several threads may read, each a weight of its own."""

    def __init__(self, wanted: list[Weight], weights: Weights) -> None:
        self._weights = weights
        # The config's digest covers the constants.
        self._digests = {w: xxhash.xxh3_128() for w in wanted if not isinstance(w, Constants)}
        total = sum(
            math.prod(part.shape) * weights.dtype(part).itemsize
            for weight in self._digests
            for part in weight.parts
        )
        self._bar = tqdm(
            desc="Loading weights", total=total, unit="B", unit_scale=True, disable=None
        )
        self._bar_lock = threading.Lock()

    def chunks(self, weight: Weight) -> Iterator[Chunk]:
        if isinstance(weight, Constants):
            yield Chunk(0, 0, Dtype.F32, np.array(weight.values, np.float32))
            return
        digest = self._digests[weight]
        for index, part in enumerate(weight.parts):
            dtype = self._weights.dtype(part)
            digest.update(dtype.name.encode())
            for first, rows in self._weights.chunks(part):
                digest.update(rows.data)
                if isinstance(weight, Vector) and weight.scale != 1:
                    yield Chunk(index, first, Dtype.F32, to_float32(rows, dtype) * weight.scale)
                else:
                    yield Chunk(index, first, dtype, rows)
                with self._bar_lock:
                    self._bar.update(rows.nbytes)

    def digest(self) -> str:
        """Once all is read. It covers the tensors as stored, so any device gets the same."""
        return xxhash.xxh3_128_hexdigest(b"".join(each.digest() for each in self._digests.values()))

    def close(self) -> None:
        self._bar.close()
