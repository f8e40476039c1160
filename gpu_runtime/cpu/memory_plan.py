"""Gives each weight and buffer of a step program its place in the CPU device's memory."""

from dataclasses import dataclass

from ..._native import lib
from ...kernels.operations import Buffer, Constants, Matmul, Matrix, Rows, StepProgram
from ..models.weight_reader import Weight
from ..models.weights import Dtype, Weights
from ..rounding import round_up

ALIGNMENT = 64
HUGE_PAGE = 2 * 2**20
FLOAT_BYTES = 4
ROW_ALIGNMENT: int = lib.HL_CPU_ROW_ALIGNMENT
NATIVE_DTYPES = {Dtype.BF16: lib.HL_BF16, Dtype.F16: lib.HL_F16, Dtype.F32: lib.HL_F32}


@dataclass(frozen=True)
class Packed:
    """A weight in the panels of `csrc/cpu/api.h`. A vector is a matrix with one input."""

    offset: int
    dtype: int  # HL_BF16 and so on
    inputs: int
    gated: bool
    expert_bytes: int  # each expert is packed by itself, straight after the one before


class WeightPlan:
    def __init__(self, program: StepProgram, weights: Weights, lanes: int) -> None:
        self.lanes = lanes
        self.places: dict[Weight, Packed] = {}
        self._weights = weights
        self._end = ALIGNMENT  # offset 0 means no weight
        for operation in program.operations:
            gated = isinstance(operation, Matmul) and operation.weight.gated
            for field in vars(operation).values():
                if isinstance(field, Weight) and field not in self.places:
                    self.places[field] = self._place(field, gated)
        self.size = round_up(self._end, HUGE_PAGE)

    def offset(self, weight: Weight | None) -> int:
        return self.places[weight].offset if weight else 0

    def _place(self, weight: Weight, gated: bool) -> Packed:
        dtype, inputs, experts = lib.HL_F32, 1, 1
        if isinstance(weight, Constants):
            outputs = len(weight.values)
        else:
            outputs = sum(part.shape[0] for part in weight.parts)
        if isinstance(weight, Matrix):
            inputs, outputs = weight.inputs, weight.expert_rows
            experts, gated = weight.experts, weight.gated
            dtype = self._dtype(weight)
        panels = -(-outputs // (2 * self.lanes))
        size = panels * lib.hl_cpu_panel_bytes(dtype, self.lanes, inputs)
        packed = Packed(self._end, dtype, inputs, gated, size)
        self._end += round_up(experts * size, ALIGNMENT)
        return packed

    def _dtype(self, matrix: Matrix) -> int:
        dtypes = {self._weights.dtype(part) for part in matrix.parts}
        stored = dtypes.pop() if len(dtypes) == 1 else Dtype.F32
        return int(lib.HL_INT8 if matrix.quantised else NATIVE_DTYPES[stored])


class ActivationPlan:
    def __init__(self, program: StepProgram, tokens: int, logit_rows: int) -> None:
        self.places: dict[Buffer, dict[str, int]] = {}
        self.size = 0
        for operation in program.operations:
            for buffer in vars(operation).values():
                if isinstance(buffer, Buffer) and buffer not in self.places:
                    self._place(buffer, tokens if buffer.rows is Rows.TOKENS else logit_rows)

    def _place(self, buffer: Buffer, rows: int) -> None:
        # One more cache line, so that the rows of a tile never all fall in one cache set.
        stride = round_up(buffer.width, ROW_ALIGNMENT) + ALIGNMENT // FLOAT_BYTES
        self.places[buffer] = {"offset": self.size, "width": buffer.width, "stride": stride}
        self.size += rows * stride * FLOAT_BYTES
