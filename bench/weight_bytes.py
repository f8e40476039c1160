"""How many bytes of weights one stream's step must read."""

from collections.abc import Callable

from ..gpu_runtime.models.quantization import GROUP, groups_in
from ..kernels.operations import Matmul, Matrix, MixExperts, StepProgram, Tensor

SCALE_BYTES = 2


def bytes_read_by_a_step(
    program: StepProgram, itemsize: Callable[[Tensor], int] = lambda _: 2
) -> int:
    """The matmuls' weights, and the chosen experts'. An embedding table counts only where it is
    also the output layer.
    """

    def one_expert(matrix: Matrix) -> int:
        if matrix.quantised:
            return matrix.expert_rows * groups_in(matrix.inputs) * (GROUP + SCALE_BYTES)
        return matrix.expert_rows * matrix.inputs * itemsize(matrix.parts[0])

    total = 0
    for operation in program.operations:
        if isinstance(operation, Matmul):
            total += one_expert(operation.weight)
        elif isinstance(operation, MixExperts):
            total += operation.chosen * (one_expert(operation.gate_up) + one_expert(operation.down))
    return total
