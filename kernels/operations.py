"""The operations that a step program is made of. Each device implements all of them.

Nothing here has an address or a batch size. The memory plan gives each buffer and weight its
offset, and a device reads the number of rows from the scheduler's batch at each step.
"""

from dataclasses import dataclass
from enum import Enum


class Rows(Enum):
    """What a buffer has one row for."""

    TOKENS = "tokens"
    LOGITS = "logits"


@dataclass(frozen=True)
class Buffer:
    """Activations. Equal buffers are the same memory."""

    name: str
    width: int
    rows: Rows = Rows.TOKENS


@dataclass(frozen=True)
class Tensor:
    """One tensor of the checkpoint."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Vector:
    """One-dimensional tensors, end to end, multiplied by `scale` as they are read."""

    parts: tuple[Tensor, ...]
    scale: float = 1.0


@dataclass(frozen=True)
class Constants:
    """A vector that comes from the config and not from the checkpoint."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class Matrix:
    """Tensors of shape (outputs, inputs), stacked so that one matmul serves them all.

    A gated matrix has two parts of one shape, gate and up, and gives silu(gate) * up. With several
    experts, the parts are those of one such matrix after another, all of one shape.
    """

    parts: tuple[Tensor, ...]
    gated: bool = False
    experts: int = 1
    exact: bool = False  # never quantised: it is small, and its rounding would choose other experts
    quantised: bool = False  # to int8, as it is read

    @property
    def inputs(self) -> int:
        return self.parts[0].shape[1]

    @property
    def expert_rows(self) -> int:
        """Of one expert, or of the whole of a plain matrix. Gate and up rows both count."""
        return sum(part.shape[0] for part in self.parts) // self.experts


@dataclass(frozen=True)
class Heads:
    """The shape of attention. A row of `qkv` is all query heads, then keys, then values."""

    query: int
    kv: int
    width: int


@dataclass(frozen=True)
class Embed:
    table: Matrix
    output: Buffer
    scale: float = 1.0


@dataclass(frozen=True)
class RmsNorm:
    input: Buffer
    weight: Vector
    output: Buffer
    epsilon: float


@dataclass(frozen=True)
class Matmul:
    """output = input @ weight.T + bias, or added to what output holds if `accumulate`."""

    input: Buffer
    weight: Matrix
    output: Buffer
    bias: Vector | None = None
    accumulate: bool = False


@dataclass(frozen=True)
class MixExperts:
    """Routes each row to `chosen` experts, and adds share * down(gate_up(row)) of each to `output`.

    A row's experts are those with the highest `scores`; of equal scores the lower index wins. Their
    shares are a softmax over the chosen scores if `renormalise`, and else over all the scores. A
    row with a NaN score still gets `chosen` different experts, and its output is NaN.

    A device groups the rows by expert in memory of its own, reads only the experts that have rows,
    and adds a row's experts in an order that no other row affects.
    """

    input: Buffer
    scores: Buffer  # one for each expert, in float32
    gate_up: Matrix
    down: Matrix
    output: Buffer
    chosen: int
    renormalise: bool


@dataclass(frozen=True)
class RopeAngles:
    """Each token's cosines, then its sines, of position * frequency, all times `scale`."""

    frequencies: Constants
    scale: float
    output: Buffer


@dataclass(frozen=True)
class RopeKvWrite:
    """Normalises (if given weights) and rotates each query and key head, pairing element i with
    i + width / 2. Queries stay in `qkv`; keys and values go to the layer's place in the KV pool.
    """

    qkv: Buffer
    angles: Buffer
    layer: int
    query_norm: Vector | None = None
    key_norm: Vector | None = None
    epsilon: float = 0.0


@dataclass(frozen=True)
class Attention:
    """Causal attention over the KV pool. A token sees the last `window` positions; 0 means all."""

    qkv: Buffer
    output: Buffer
    layer: int
    scale: float
    window: int = 0


@dataclass(frozen=True)
class GatherLogitRows:
    """Copies the rows of those tokens whose logits are wanted."""

    input: Buffer
    output: Buffer


@dataclass(frozen=True)
class Sample:
    logits: Buffer


Operation = (
    Embed
    | RmsNorm
    | Matmul
    | MixExperts
    | RopeAngles
    | RopeKvWrite
    | Attention
    | GatherLogitRows
    | Sample
)


@dataclass(frozen=True)
class StepProgram:
    """A model: what one step runs, in order."""

    operations: tuple[Operation, ...]
    layers: int
    heads: Heads
