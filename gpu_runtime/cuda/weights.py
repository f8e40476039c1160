"""Lays the weights out end to end, in the formats of `kernels/step.py`, and streams them there."""

import logging
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from ...kernels.launches import Pointer
from ...kernels.operations import Constants, Matrix, StepProgram
from ...kernels.step import row_stride
from ..models.weight_reader import Chunk, Weight, WeightReader, program_weights
from ..models.weights import Dtype, Weights, from_float32, to_float32
from ..rounding import round_up
from .driver import Gpu
from .uploader import Uploader

log = logging.getLogger(__name__)

ALIGNMENT = 256
ELEMENTS = {Dtype.BF16: "bf16", Dtype.F16: "fp16", Dtype.F32: "fp32"}


class WeightLayout:
    def __init__(self, program: StepProgram, weights: Weights) -> None:
        self._weights = weights
        wanted = program_weights(program)
        matrices = (weight for weight in wanted if isinstance(weight, Matrix))
        self._stored_as = {weights.dtype(part) for matrix in matrices for part in matrix.parts}
        # Only bfloat16 has float32's range.
        self.dtype = Dtype.F16 if self._stored_as == {Dtype.F16} else Dtype.BF16
        self._offsets: dict[Weight, int] = {}
        self.size = 0
        for weight in wanted:
            self._offsets[weight] = self.size
            self.size += round_up(self._bytes_of(weight), ALIGNMENT)

    def pointer(self, weight: Weight, base: int) -> Pointer:
        return Pointer(base + self._offsets[weight], ELEMENTS[self._dtype_of(weight)])

    def upload(self, gpu: Gpu, base: int) -> str:
        """Writes all `size` bytes. Returns the digest of the checkpoint's tensors."""
        if self._stored_as - {self.dtype}:
            stored = " and ".join(sorted(dtype.name.lower() for dtype in self._stored_as))
            log.info("Converting the %s weights to bf16: the CUDA device takes 16 bits", stored)
        with (
            closing(WeightReader(list(self._offsets), self._weights)) as reader,
            closing(Uploader(gpu, base, self.size)) as uploader,
        ):
            for weight in self._offsets:
                for chunk in reader.chunks(weight):
                    uploader.write(_in_format(chunk, self._dtype_of(weight)))
                uploader.write(np.zeros(-uploader.written % ALIGNMENT, np.uint8))
            uploader.finish()
            return reader.digest()

    def _dtype_of(self, weight: Weight) -> Dtype:
        return self.dtype if isinstance(weight, Matrix) else Dtype.F32

    def _bytes_of(self, weight: Weight) -> int:
        if isinstance(weight, Constants):
            elements = len(weight.values)
        else:
            elements = sum(part.shape[0] for part in weight.parts)
        if isinstance(weight, Matrix):
            elements *= row_stride(weight.parts[0].shape[1])
        return elements * self._dtype_of(weight).itemsize


def _in_format(chunk: Chunk, dtype: Dtype) -> NDArray[np.uint8]:
    rows = chunk.rows
    if chunk.dtype is not dtype:
        rows = from_float32(to_float32(rows, chunk.dtype), dtype)
    if rows.ndim == 2 and (padding := row_stride(rows.shape[1]) - rows.shape[1]):
        rows = np.pad(rows, ((0, 0), (0, padding)))
    return rows.reshape(-1).view(np.uint8)
