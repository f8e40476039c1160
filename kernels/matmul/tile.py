"""How a product is cut into blocks' work, and which cuts a chip can run."""

from typing import NamedTuple

from .. import int8_rows
from ..operations import Matmul
from ..step import Bucket, Chip

SIDES = (16, 32, 64, 128, 256)
ALLOWED = {
    "rows": SIDES,
    "columns": SIDES[1:],
    "depth": (*SIDES[1:], 512),
    "warps": (2, 4, 8),
    "stages": tuple(range(2, 9)),
    "splits": tuple(range(1, 9)),
}
MAX_SUMS_PER_THREAD = 128
LEAST_INT8_DEPTH = 2 * int8_rows.GROUP  # scales are loaded in pairs
MAX_PARTIAL_SUMS = 2**23
BARRIER_BYTES = 1024
STORE_BYTES = 128 * 64 * 4


class Shape(NamedTuple):
    """A matmul in one bucket."""

    rows: int  # the most that a step may have
    outputs: int
    inputs: int
    gated: bool
    quantised: bool = False

    @staticmethod
    def of(operation: Matmul, bucket: Bucket) -> "Shape":
        source, target, weight = operation.input, operation.output, operation.weight
        rows = bucket.rows(source.rows)
        return Shape(rows, target.width, source.width, weight.gated, weight.quantised)

    def __str__(self) -> str:
        kind = " gated" * self.gated + " int8" * self.quantised
        return f"{self.rows} rows, {self.inputs} to {self.outputs}{kind}"

    @property
    def weight_rows(self) -> int:
        return self.outputs * (2 if self.gated else 1)


class Tile(NamedTuple):
    rows: int
    columns: int  # rows of the weight: twice the outputs, if it is gated
    depth: int  # inputs in each stage
    warps: int
    stages: int  # of the pipeline of loads
    splits: int = 1  # blocks that share the inputs of one tile

    def __str__(self) -> str:
        split = f", {self.splits} splits" * (self.splits > 1)
        size = f"{self.rows}x{self.columns}x{self.depth}"
        return f"{size}, {self.warps} warps, {self.stages} stages{split}"

    def needed(self, shape: Shape) -> int:
        return -(-shape.rows // self.rows) * -(-shape.weight_rows // self.columns)

    def partial_sums(self, shape: Shape) -> int:
        return self.needed(shape) * self.splits * self.rows * self.columns * (self.splits > 1)

    def shared_bytes_for(self, shape: Shape) -> int:
        """At most: the pipeline's buffers, or later the sums on their way to a store."""
        weight_row = 2 * self.depth
        if shape.quantised:
            weight_row = self.depth + self.depth // int8_rows.GROUP * int8_rows.SCALE_BYTES
        buffers = self.stages * (self.rows * 2 * self.depth + self.columns * weight_row)
        return max(buffers, self.rows * self.columns * 4) + BARRIER_BYTES

    def is_streamed(self, shape: Shape, chip: Chip) -> bool:
        """Measured on Hopper alone, for the largest tile. Its stores need buffers of their own."""
        largest = (self.rows, self.columns, self.depth, self.splits) == (128, 256, 64, 1)
        fits = self.shared_bytes_for(shape) + STORE_BYTES <= chip.shared_bytes
        measured = largest and chip.capability == 90 and not shape.quantised
        return measured and fits and shape.rows > self.rows

    def flaw(self, shape: Shape, chip: Chip) -> str | None:
        """Why it cannot be used."""
        for name, value in self._asdict().items():
            if value not in ALLOWED[name]:
                return f"{name} is {value}, not one of {', '.join(map(str, ALLOWED[name]))}"
        if shape.quantised and self.depth < LEAST_INT8_DEPTH:
            return f"depth is {self.depth}, and int8 needs {LEAST_INT8_DEPTH} or more"
        # Before Hopper, the inputs pass through the registers too, beside the converted weights.
        most_sums = MAX_SUMS_PER_THREAD // (2 if shape.quantised and chip.capability < 90 else 1)
        if self.rows * self.columns > most_sums * 32 * self.warps:
            return f"{self.rows} by {self.columns} sums do not fit the registers of its warps"
        if (needed := self.shared_bytes_for(shape)) > chip.shared_bytes:
            return f"it needs {needed} bytes of shared memory, of {chip.shared_bytes}"
        if self.partial_sums(shape) > MAX_PARTIAL_SUMS:
            return (
                f"its splits make {self.partial_sums(shape)} partial sums, over {MAX_PARTIAL_SUMS}"
            )
        return None
