"""A matrix's rows as the kernels read them: in 16 bits, or as `kernels/int8_rows.py` says."""

import numpy as np
from numpy.typing import NDArray

from ...kernels import int8_rows
from ...kernels.operations import Matrix
from ...kernels.step import row_stride
from ..models import quantization
from ..models.weight_reader import Chunk
from ..models.weights import Dtype, from_float32, to_float32

assert int8_rows.GROUP == quantization.GROUP


def matrix_bytes(matrix: Matrix) -> int:
    inputs = matrix.inputs
    row = int8_rows.row_bytes(inputs) if matrix.quantised else 2 * row_stride(inputs)
    return matrix.experts * matrix.expert_rows * row


def matrix_element(matrix: Matrix, model_type: str) -> str:
    return "i8" if matrix.quantised else model_type


def stored_rows(matrix: Matrix, chunk: Chunk, dtype: Dtype) -> NDArray[np.uint8]:
    """`dtype` is the model's. A quantised matrix is made from the checkpoint's own bits."""
    if matrix.quantised:
        parts = [part.view(np.uint8) for part in quantization.quantise(matrix, chunk)]
        padding = int8_rows.row_bytes(matrix.inputs) - sum(part.shape[1] for part in parts)
        return np.hstack([*parts, np.zeros((len(chunk.rows), padding), np.uint8)]).reshape(-1)
    rows = chunk.rows
    if chunk.dtype is not dtype:
        rows = from_float32(to_float32(rows, chunk.dtype), dtype)
    if padding := row_stride(matrix.inputs) - matrix.inputs:
        rows = np.pad(rows, ((0, 0), (0, padding)))
    return rows.reshape(-1).view(np.uint8)
