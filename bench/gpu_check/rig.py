"""Runs launches on the GPU at hand, against tensors on the CPU.

with Rig(gpu, Batch([Run(count=5)])) as rig:
    rig.put(norm.input, x)
    rig.put(norm.weight, w)
    rig.run(rms_norm(norm, rig.step))
    return compare(rig.get(norm.output), expected, tolerance=0.01)
"""

from collections.abc import Sequence
from typing import Any, Self

import torch

from ...gpu_runtime.cuda.driver import Gpu, call, release
from ...gpu_runtime.cuda.functions import Functions
from ...gpu_runtime.cuda.matrix_rows import matrix_bytes, matrix_element, stored_rows
from ...gpu_runtime.cuda.tuning.timing import seconds
from ...gpu_runtime.models.quantization import GROUP, quantise
from ...gpu_runtime.models.weight_reader import Chunk
from ...gpu_runtime.models.weights import Dtype
from ...kernels.launches import ELEMENT_BYTES, Launch, Pointer
from ...kernels.operations import Buffer, Constants, Heads, Matrix, Rows, Vector
from ...kernels.step import (
    Bucket,
    Chip,
    SchedulerView,
    Step,
    Table,
    block_elements,
    row_stride,
)
from ...ringbuf.records import BLOCK_TOKENS
from .batch import Batch, Run

TORCH_TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
    "u64": torch.uint64,
}
POISON = 0xFF  # a byte of a NaN, in every float type
FLOAT32_BUFFERS = ("residual", "gathered_residual", "angles", "expert_scores", "logits")
ONE_HEAD = Heads(1, 1, 16)


class Mismatch(Exception):  # noqa: N818
    """A kernel disagrees with its reference."""


def compare(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> float:
    """The largest error: absolute for values up to 1, and relative above that."""
    if actual.shape != expected.shape:
        raise Mismatch(f"the shape is {tuple(actual.shape)}, not {tuple(expected.shape)}")
    got, wanted = actual.double(), expected.double()
    errors = ((got - wanted).abs() / wanted.abs().clamp(min=1)).masked_fill(got == wanted, 0)
    if (wrong := ~(errors <= tolerance)).any():
        place = tuple(wrong.nonzero()[0].tolist())
        raise Mismatch(
            f"{int(wrong.sum())} of {wrong.numel()} values are off by over {tolerance:g}; "
            f"the first, at {place}, is {float(got[place]):g} for {float(wanted[place]):g}"
        )
    return float(errors.max()) if errors.numel() else 0.0


class Rig:
    """A StepMemory whose buffers and KV pool are NaN wherever nothing was put or written.

    A buffer is float32 if it has a name in FLOAT32_BUFFERS. `chip` makes the lowering choose as it
    would for another GPU.
    """

    def __init__(
        self,
        gpu: Gpu,
        batch: Batch,
        *,
        dtype: str = "bf16",
        bucket: Bucket | None = None,
        heads: Heads = ONE_HEAD,
        layers: int = 1,
        chip: Chip | None = None,
    ) -> None:
        self.gpu, self.batch, self.dtype = gpu, batch, TORCH_TYPES[dtype]
        self.functions = Functions(gpu)
        self._addresses: list[int] = []
        self._places: dict[object, Pointer] = {}
        self._scratch: dict[str, tuple[Pointer, int]] = {}
        bucket = bucket or batch.bucket()
        self.step = Step(
            chip=chip or gpu.chip,
            bucket=bucket,
            dtype=dtype,
            layers=layers,
            heads=heads,
            vocab_size=batch.vocab_size,
            max_length=batch.max_length,
            memory=self,
            scheduler=self._scheduler(bucket),
            kv_pool=self.allocate(dtype, batch.pool_blocks * block_elements(layers, heads)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._addresses:
            release("cuMemFree", self._addresses.pop())

    def run(self, launches: Sequence[Launch]) -> None:
        self.functions.prepare(launches)
        for launch in launches:
            self.functions.run(launch)
        self.gpu.synchronize()

    def seconds(self, launches: Sequence[Launch], repeats: int = 5) -> float:
        """The median time of all the launches in a row, in a graph, by CUDA events."""
        return seconds(self.gpu, self.functions, launches, repeats)

    def put(self, place: Buffer | Matrix | Vector, values: torch.Tensor) -> None:
        """Rounds to the place's type. A buffer's first rows are set, and the others stay."""
        pointer = self.buffer(place) if isinstance(place, Buffer) else self.weight(place)
        if isinstance(place, Matrix) and place.quantised:
            self.gpu.upload(pointer.address, stored_rows(place, _chunk(values), Dtype.F32))
        elif isinstance(place, Vector):
            self.write(pointer, values)
        else:
            self.write(pointer, _padded(values, torch.nan if isinstance(place, Buffer) else 0))

    def as_stored(self, matrix: Matrix, values: torch.Tensor) -> torch.Tensor:
        """What `put` makes of them, in float32. A matmul rounds that to the model's type."""
        if not matrix.quantised:
            return values.to(self.dtype).float()
        steps, scales = map(torch.from_numpy, quantise(matrix, _chunk(values)))
        scales = scales.view(torch.bfloat16).float().repeat_interleave(GROUP, dim=1)
        return (steps * scales)[:, : matrix.inputs]

    def get(self, buffer: Buffer, *, unused_rows: bool = False) -> torch.Tensor:
        """The step's rows, or all the bucket's, without their padding."""
        used = self.batch.tokens if buffer.rows is Rows.TOKENS else self.batch.logit_rows
        rows = self.step.bucket.rows(buffer.rows) if unused_rows else used
        return self.read(self.buffer(buffer), rows, row_stride(buffer.width))[:, : buffer.width]

    def put_block(self, block: int, values: torch.Tensor) -> None:
        """`values` is [layer][key, value][KV head][token][head width]."""
        self.write(self._block(block), _padded(values, torch.nan))

    def get_block(self, block: int) -> torch.Tensor:
        heads = self.step.heads
        shape = (self.step.layers, 2, heads.kv, BLOCK_TOKENS, row_stride(heads.width))
        return self.read(self._block(block), *shape)[..., : heads.width]

    def write(self, pointer: Pointer, values: torch.Tensor) -> None:
        stored = values.to(TORCH_TYPES[pointer.element]).contiguous().flatten()
        self.gpu.upload(pointer.address, stored.view(torch.uint8).numpy())

    def read(self, pointer: Pointer, *shape: int) -> torch.Tensor:
        values = torch.empty(shape, dtype=TORCH_TYPES[pointer.element])
        data = self.gpu.download(pointer.address, values.nbytes)
        memoryview(values.flatten().view(torch.uint8).numpy().data)[:] = data
        return values

    def allocate(self, element: str, count: int, byte: int = POISON) -> Pointer:
        size = count * ELEMENT_BYTES[element]
        self._addresses.append(address := int(call("cuMemAlloc", max(size, 1))))
        self.gpu.fill(address, size, byte)
        return Pointer(address, element)

    def buffer(self, buffer: Buffer) -> Pointer:
        if buffer not in self._places:
            element = "fp32" if buffer.name in FLOAT32_BUFFERS else self.step.dtype
            count = self.step.bucket.rows(buffer.rows) * row_stride(buffer.width)
            self._places[buffer] = self.allocate(element, count)
        return self._places[buffer]

    def weight(self, weight: Matrix | Vector | Constants) -> Pointer:
        """Zero until it is put. A table of constants has its values."""
        if weight not in self._places:
            if isinstance(weight, Constants):
                pointer = self.allocate("fp32", len(weight.values))
                self.write(pointer, torch.tensor(weight.values))
            elif isinstance(weight, Vector):
                pointer = self.allocate("fp32", sum(part.shape[0] for part in weight.parts), 0)
            else:
                element = matrix_element(weight, self.step.dtype)
                pointer = self.allocate(element, matrix_bytes(weight) // ELEMENT_BYTES[element], 0)
            self._places[weight] = pointer
        return self._places[weight]

    def scratch(self, name: str, element: str, count: int) -> Pointer:
        size = count * ELEMENT_BYTES[element]
        if name not in self._scratch or self._scratch[name][1] < size:
            self._scratch[name] = self.allocate(element, count, 0), size
        return Pointer(self._scratch[name][0].address, element)

    def _block(self, block: int) -> Pointer:
        return self.step.kv_pool.plus(block * block_elements(self.step.layers, self.step.heads))

    def _scheduler(self, bucket: Bucket) -> SchedulerView:
        view: dict[str, Any] = {}
        masks = [self._place_mask(run) for run in self.batch.runs]
        for name, words in self.batch.words(bucket, masks).items():
            pointer = self.allocate("i32", words.size)
            self.gpu.upload(pointer.address, words)
            view[name] = Table(pointer, words.shape[1]) if words.ndim == 2 else pointer
        return SchedulerView(**view)

    def _place_mask(self, run: Run) -> int:
        if run.mask is None:
            return 0
        words = run.mask.words(len(run.tokens), self.batch.vocab_size)
        address = self.allocate("i32", words.size).address
        self.gpu.upload(address, words)
        return address


def _chunk(values: torch.Tensor) -> Chunk:
    return Chunk(0, 0, Dtype.F32, values.float().contiguous().numpy())


def _padded(values: torch.Tensor, fill: float) -> torch.Tensor:
    width = values.shape[-1]
    return torch.nn.functional.pad(values, (0, row_stride(width) - width), value=fill)
