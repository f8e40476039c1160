"""Lays the weights out end to end, in the formats of `kernels/step.py`, and streams them there."""

import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from ...kernels.launches import Pointer
from ...kernels.operations import Constants, Matrix, StepProgram
from ..machine import usable_cores
from ..models.weight_reader import Chunk, Weight, WeightReader, program_weights
from ..models.weights import Dtype, Weights, to_float32
from ..rounding import round_up
from .driver import Gpu
from .matrix_rows import matrix_bytes, matrix_element, stored_rows
from .uploader import Uploader

log = logging.getLogger(__name__)

ALIGNMENT = 256
MOST_QUANTISERS = 8  # threads; they share each chunk
ELEMENTS = {Dtype.BF16: "bf16", Dtype.F16: "fp16", Dtype.F32: "fp32"}


class WeightLayout:
    def __init__(self, program: StepProgram, weights: Weights) -> None:
        self._weights = weights
        wanted = program_weights(program)
        matrices = [weight for weight in wanted if isinstance(weight, Matrix)]
        self._quantised = any(matrix.quantised for matrix in matrices)
        self._stored_as = {weights.dtype(part) for matrix in matrices for part in matrix.parts}
        # Only bfloat16 has float32's range.
        self.dtype = Dtype.F16 if self._stored_as == {Dtype.F16} else Dtype.BF16
        self._offsets: dict[Weight, int] = {}
        self.size = 0
        for weight in wanted:
            self._offsets[weight] = self.size
            self.size += round_up(_bytes_of(weight), ALIGNMENT)

    def pointer(self, weight: Weight, base: int) -> Pointer:
        address = base + self._offsets[weight]
        if isinstance(weight, Matrix):
            return Pointer(address, matrix_element(weight, ELEMENTS[self.dtype]))
        return Pointer(address, "fp32")

    def upload(self, gpu: Gpu, base: int) -> str:
        """Writes all `size` bytes. Returns the digest of the checkpoint's tensors."""
        if self._quantised:
            log.info("Quantising the weights to int8; activations are %s", self.dtype.name.lower())
        elif self._stored_as - {self.dtype}:
            stored = " and ".join(sorted(dtype.name.lower() for dtype in self._stored_as))
            log.info("Converting the %s weights to bf16: the CUDA device takes 16 bits", stored)
        with (
            closing(WeightReader(list(self._offsets), self._weights)) as reader,
            closing(Uploader(gpu, base, self.size)) as uploader,
            ThreadPoolExecutor(min(usable_cores(), MOST_QUANTISERS)) as pool,
        ):
            for weight in self._offsets:
                for chunk in reader.chunks(weight):
                    for data in self._in_format(weight, chunk, pool):
                        uploader.write(data)
                uploader.write(np.zeros(-uploader.written % ALIGNMENT, np.uint8))
            uploader.finish()
            return reader.digest()

    def _in_format(
        self, weight: Weight, chunk: Chunk, pool: ThreadPoolExecutor
    ) -> Iterable[NDArray[np.uint8]]:
        if not isinstance(weight, Matrix):
            return [to_float32(chunk.rows, chunk.dtype).view(np.uint8)]
        if not weight.quantised:
            return [stored_rows(weight, chunk, self.dtype)]
        return pool.map(lambda piece: stored_rows(weight, piece, self.dtype), _pieces(chunk))


def _pieces(chunk: Chunk) -> Iterator[Chunk]:
    rows = -(-len(chunk.rows) // MOST_QUANTISERS)
    for first in range(0, len(chunk.rows), rows):
        yield chunk._replace(first=chunk.first + first, rows=chunk.rows[first : first + rows])


def _bytes_of(weight: Weight) -> int:
    if isinstance(weight, Matrix):
        return matrix_bytes(weight)
    if isinstance(weight, Constants):
        return len(weight.values) * Dtype.F32.itemsize
    return sum(part.shape[0] for part in weight.parts) * Dtype.F32.itemsize
