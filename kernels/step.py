"""What turning an operation into launches needs to know: the GPU, the bucket, and where things lie.

Formats in device memory:

- A buffer's or a matrix's rows are `row_stride(width)` elements apart. A matrix's padding is zero;
  a buffer's padding, and its rows past the step's count, hold anything.
- A matrix has the model's 16-bit type, and one row for each output. Its parts are stacked, so a
  gated one is all gate rows and then all up rows. A vector or a table of constants is float32.
- A quantised matrix has the same rows, each in the format of `int8_rows.py`. Its pointer is "i8".
- A buffer has the model's type. The residual stream, the angles, the experts' scores and the logits
  are float32.
- A KV block is [layer][key, value][KV head][token][row_stride(head width)], in the model's type.
  What no token has written holds anything.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from ..ringbuf.records import BLOCK_TOKENS
from .launches import Pointer
from .operations import Buffer, Constants, Heads, Matrix, Rows, Vector

ROW_ALIGNMENT = 16


def power_of_two(count: int) -> int:
    """The least one that is not below `count`."""
    return 1 << (count - 1).bit_length()


def row_stride(width: int) -> int:
    return -(-width // ROW_ALIGNMENT) * ROW_ALIGNMENT


def block_elements(layers: int, heads: Heads) -> int:
    return layers * 2 * heads.kv * BLOCK_TOKENS * row_stride(heads.width)


@dataclass(frozen=True)
class Chip:
    name: str
    capability: int  # 90 for an H100
    multiprocessors: int  # that a step may fill
    shared_bytes: int  # the most that a block may ask for

    def beside_the_scheduler(self) -> "Chip":
        """Under the persistent loop, the scheduler stays on one multiprocessor."""
        return replace(self, multiprocessors=max(1, self.multiprocessors - 1))


@dataclass(frozen=True)
class Bucket:
    """The most that a step of one graph may hold."""

    tokens: int
    sequences: int
    logit_rows: int
    decode_only: bool  # every sequence is one token and its draft

    def rows(self, kind: Rows) -> int:
        return self.tokens if kind is Rows.TOKENS else self.logit_rows


class Table(NamedTuple):
    """One row for each seat, or for each logit row."""

    first: Pointer
    stride: int  # in elements


@dataclass(frozen=True, kw_only=True)
class SchedulerView:
    """The fields of `csrc/scheduler/batch.h` and `seats.h` that kernels use, all as "i32".

    Structs are seen as 32-bit words. Only `chosen` and `alternatives` may be written.
    """

    sequences: Pointer  # these five are single counts
    decodes: Pointer
    tokens: Pointer
    decode_tokens: Pointer  # the first ones, drafts included
    logit_rows: Pointer

    seat: Pointer  # for each sequence
    first_token: Pointer
    token_count: Pointer

    token_id: Pointer  # for each token
    token_seat: Pointer
    position: Pointer
    kv_block: Pointer

    row_token: Pointer  # for each logit row
    row_seat: Pointer
    chosen: Pointer
    alternatives: Table

    prompt_tokens: Pointer  # for each seat
    length: Pointer
    sampling: Pointer
    stop_id_count: Pointer
    bias_count: Pointer
    mask: Pointer  # two words each: the address of its mask slot, or 0
    mask_owner: Pointer
    seat_tokens: Table
    blocks: Table
    stop_ids: Table
    biases: Table

    def row_count(self, kind: Rows) -> Pointer:
        return self.tokens if kind is Rows.TOKENS else self.logit_rows


class StepMemory(Protocol):
    """Every pointer that it gives is a multiple of 256."""

    def buffer(self, buffer: Buffer) -> Pointer: ...

    def weight(self, weight: Matrix | Vector | Constants) -> Pointer: ...

    def scratch(self, name: str, element: str, count: int) -> Pointer:
        """All who use a name share its memory, in every layer and bucket. It is zero at launch."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """Launches run one after another, each to its end."""

    chip: Chip
    bucket: Bucket
    dtype: str  # "bf16" or "fp16"
    layers: int
    heads: Heads
    vocab_size: int  # the logits buffer may be wider
    max_length: int
    memory: StepMemory
    scheduler: SchedulerView
    kv_pool: Pointer
