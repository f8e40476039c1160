"""How much of a model one prompt token uses, which the scheduler sizes its chunks by."""

from collections.abc import Iterator

from ..kernels.operations import Matmul, Matrix, MixExperts, Rows, StepProgram


def attention_parity(program: StepProgram) -> int:
    """A token's multiply-adds in the matmuls, over those for each position that it attends to."""
    per_position = 2 * program.layers * program.heads.query * program.heads.width
    return max(1, _multiply_adds(program) // per_position)


def sparsity(program: StepProgram) -> float:
    """The weights that a chunk of tokens reads, over those that one token uses. 1 if dense."""
    held = sum(m.experts * m.expert_rows * m.inputs for m, _ in token_matrices(program))
    return held / _multiply_adds(program) if held else 1


def _multiply_adds(program: StepProgram) -> int:
    return sum(used * m.expert_rows * m.inputs for m, used in token_matrices(program))


def token_matrices(program: StepProgram) -> Iterator[tuple[Matrix, int]]:
    """Those that every token meets, each with how many of its experts."""
    for operation in program.operations:
        match operation:
            case Matmul() if operation.input.rows is Rows.TOKENS:
                yield operation.weight, 1
            case MixExperts() if operation.input.rows is Rows.TOKENS:
                yield operation.gate_up, operation.chosen
                yield operation.down, operation.chosen
