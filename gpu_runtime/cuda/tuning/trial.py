"""One matmul of a model on random numbers, to be checked and timed with any tile."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from ....kernels.launches import ELEMENT_BYTES, Launch, Pointer
from ....kernels.matmul.launches import tiled
from ....kernels.matmul.tile import MAX_PARTIAL_SUMS, Tile
from ....kernels.operations import Buffer, Constants, Matrix, Vector
from ....kernels.step import Chip, row_stride
from ...models.weight_reader import Chunk
from ...models.weights import Dtype, from_float32, to_float32
from ...rounding import round_up
from ..driver import Gpu, call, release
from ..functions import Functions
from ..matrix_rows import matrix_bytes, matrix_element, stored_rows
from .timing import seconds
from .workload import Job

DTYPES = {"bf16": Dtype.BF16, "fp16": Dtype.F16, "fp32": Dtype.F32}
# Weights come round again only after this many times the size of L2 has gone through it.
L2_TURNS = 3
# A prime, so that no two rows are alike although the numbers repeat.
RANDOM_ELEMENTS = 2_000_003
CHECKED_ROWS = 37
ALIGNMENT = 256


class MadeUpMemory:
    """Enough to learn which kernel a job needs."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def buffer(self, buffer: Buffer) -> Pointer:
        job = self.job
        return Pointer(0, job.output_type if buffer == job.operation.output else job.dtype)

    def weight(self, weight: Matrix | Vector | Constants) -> Pointer:
        return Pointer(
            0, matrix_element(weight, self.job.dtype) if isinstance(weight, Matrix) else "fp32"
        )

    def scratch(self, name: str, element: str, count: int) -> Pointer:
        return Pointer(0, element)

    def launch(self, tile: Tile, chip: Chip, row_count: int = 0) -> Launch:
        return tiled(
            self.job.operation, self.job.shape, tile, chip, self, Pointer(row_count, "i32")
        )


class Trial(MadeUpMemory):
    """Its memory is real, between `__enter__` and `__exit__`."""

    def __init__(self, job: Job, gpu: Gpu, functions: Functions, chip: Chip) -> None:
        super().__init__(job)
        self._gpu, self._functions, self._chip = gpu, functions, chip
        shape = job.shape
        self._weight_bytes = round_up(matrix_bytes(job.operation.weight), ALIGNMENT)
        self._row_bytes = row_stride(shape.outputs) * ELEMENT_BYTES[job.output_type]
        between_uses = min(L2_TURNS * gpu.attribute("L2_CACHE_SIZE"), job.model_bytes)
        self._copies = max(1, -(-between_uses // self._weight_bytes))
        self._copy = 0
        self._sizes = {
            "row_counts": 2 * ALIGNMENT,
            "input": round_up(2 * shape.rows * row_stride(shape.inputs), ALIGNMENT),
            "weights": self._copies * self._weight_bytes,
            "bias": round_up(4 * shape.weight_rows, ALIGNMENT),
            "output": round_up(shape.rows * self._row_bytes, ALIGNMENT),
        }
        self._at: dict[str, int] = {}

    def __enter__(self) -> Self:
        job = self.job
        try:
            for name in self._sizes:
                self._allocate(name)
            self._randomise("input", job.dtype)
            self._randomise_weights()
            self._randomise("bias", "fp32")
            self.set_rows(job.shape.rows, -(-job.shape.rows * 3 // 8))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._at:
            release("cuMemFree", self._at.popitem()[1])

    def set_rows(self, first: int, second: int) -> None:
        """Launches take these two counts in turn, since a bucket serves steps of many sizes."""
        for index, rows in enumerate((first, second)):
            self._gpu.upload(self._at["row_counts"] + index * ALIGNMENT, np.array([rows], np.int32))

    def result(self, tile: Tile) -> NDArray[np.float32]:
        """Some rows of the output, evenly spread."""
        shape, dtype = self.job.shape, DTYPES[self.job.output_type]
        launch = self._launch(tile, 0)
        self._functions.prepare([launch])
        self._gpu.fill(self._at["output"], self._sizes["output"])
        self._functions.run(launch)
        rows = np.linspace(0, shape.rows - 1, min(CHECKED_ROWS, shape.rows), dtype=int).tolist()
        starts = (self._at["output"] + row * self._row_bytes for row in rows)
        data = b"".join(self._gpu.download(at, shape.outputs * dtype.itemsize) for at in starts)
        return to_float32(np.frombuffer(data, dtype.storage), dtype)

    def seconds(self, tile: Tile) -> float:
        """For one launch."""
        turns = self._copies + self._copies % 2
        launches = [self._launch(tile, turn) for turn in range(turns)]
        return seconds(self._gpu, self._functions, launches) / turns

    def buffer(self, buffer: Buffer) -> Pointer:
        name = "output" if buffer == self.job.operation.output else "input"
        return super().buffer(buffer)._replace(address=self._at[name])

    def weight(self, weight: Matrix | Vector | Constants) -> Pointer:
        copy = self._at["weights"] + self._copy * self._weight_bytes
        address = copy if isinstance(weight, Matrix) else self._at["bias"]
        return super().weight(weight)._replace(address=address)

    def scratch(self, name: str, element: str, count: int) -> Pointer:
        if name not in self._at:
            self._sizes[name] = MAX_PARTIAL_SUMS * ELEMENT_BYTES[element]
            self._allocate(name)
        return Pointer(self._at[name], element)

    def _launch(self, tile: Tile, turn: int) -> Launch:
        self._copy = turn % self._copies
        return self.launch(tile, self._chip, self._at["row_counts"] + turn % 2 * ALIGNMENT)

    def _allocate(self, name: str) -> None:
        self._at[name] = int(call("cuMemAlloc", self._sizes[name]))
        self._gpu.fill(self._at[name], self._sizes[name])

    def _randomise(self, name: str, element: str) -> None:
        """Tensor cores draw less power on zeros, and so run faster than they would on a model."""
        count = min(self._sizes[name] // ELEMENT_BYTES[element], RANDOM_ELEMENTS)
        values = from_float32(_draws(name, 1.0, count), DTYPES[element])
        self._repeat(values.view(np.uint8), self._at[name], self._sizes[name])

    def _randomise_weights(self) -> None:
        """In whole rows, each with its scales where it has any."""
        matrix, shape = self.job.operation.weight, self.job.shape
        rows = min(shape.weight_rows, RANDOM_ELEMENTS // shape.inputs | 1)
        draws = _draws("weights", 3 / shape.inputs**0.5, rows * shape.inputs).reshape(rows, -1)
        stored = stored_rows(matrix, Chunk(0, 0, Dtype.F32, draws), DTYPES[self.job.dtype])
        for copy in range(self._copies):
            address = self._at["weights"] + copy * self._weight_bytes
            self._repeat(stored, address, matrix_bytes(matrix))

    def _repeat(self, data: NDArray[np.uint8], address: int, size: int) -> None:
        for first in range(0, size, len(data)):
            self._gpu.upload(address + first, data[: size - first])


def _draws(name: str, bound: float, count: int) -> NDArray[np.float32]:
    random = np.random.default_rng(list(name.encode()))
    return random.uniform(-bound, bound, count).astype(np.float32)
