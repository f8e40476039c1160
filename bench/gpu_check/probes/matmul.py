"""The matmul against torch: each fusion, ragged sizes, splits, and the tiles of a large model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.matmul.defaults import default_tile
from ....kernels.matmul.launches import tiled
from ....kernels.matmul.tile import Shape, Tile
from ....kernels.operations import Buffer, Matmul, Matrix, Rows, Tensor, Vector
from ....kernels.step import Bucket, Chip
from ..batch import Batch, Run
from ..rig import Mismatch, Rig, compare

# One unit in the last place. Float32 sums differ from torch's only by their order.
TOLERANCES = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float32: 1e-4}
# So few that a block takes several tiles of a small matrix.
MULTIPROCESSORS = 3

LLAMA_8B = {
    "qkv": (6144, 4096),
    "residual": (4096, 14336),
    "activated": (14336, 4096),
    "logits": (128256, 4096),
}
LLAMA_8B_ROWS = (16, 64, 256, 1024, 8192)


@dataclass(frozen=True)
class Product:
    """Its output's name says what is fused, as in a model. The tile defaults to the chip's."""

    output: str
    rows: int
    outputs: int
    inputs: int
    tile: Tile | None = None
    dtype: str = "bf16"
    biased: bool = False
    quantised: bool = False

    def __call__(self, gpu: Gpu) -> float:
        op, chip = self._operation(), replace(gpu.chip, multiprocessors=MULTIPROCESSORS)
        wanted = self.rows if op.input.rows is Rows.LOGITS else 0
        batch = Batch(
            [Run(count=self.rows + 2 * bool(wanted), logit_rows=wanted)] * bool(self.rows)
        )
        most = max(16, -(-(batch.tokens + 1) // 16) * 16)
        with Rig(gpu, batch, dtype=self.dtype, bucket=Bucket(most, 1, most, False)) as rig:
            shape = Shape.of(op, rig.step.bucket)
            tile = self.tile or default_tile(shape, gpu.chip)
            count = rig.step.scheduler.row_count(op.input.rows)
            launch = tiled(op, shape, tile, chip, rig, count)
            errors = []
            # A second launch finds the counters and the partial sums that the first has left.
            for seed in range(1 + (tile.splits > 1)):
                expected = self._fill(rig, op, shape, seed)
                rig.run([launch])
                output = rig.get(op.output, unused_rows=True)
                if not output[self.rows :].isnan().all():
                    raise Mismatch("a row past the step's count was written")
                errors.append(compare(output[: self.rows], expected, TOLERANCES[output.dtype]))
            return max(errors)

    def _operation(self) -> Matmul:
        rows = Rows.LOGITS if self.output == "logits" else Rows.TOKENS
        parts = ("gate", "up") if self.output == "activated" else ("weight",)
        weights = tuple(Tensor(part, (self.outputs, self.inputs)) for part in parts)
        biases = tuple(Tensor(f"{part}.bias", (self.outputs,)) for part in parts)
        return Matmul(
            Buffer("normed", self.inputs, rows),
            Matrix(weights, gated=len(parts) == 2, quantised=self.quantised),
            Buffer(self.output, self.outputs, rows),
            Vector(biases) if self.biased else None,
            accumulate=self.output == "residual",
        )

    def _fill(self, rig: Rig, op: Matmul, shape: Shape, seed: int) -> torch.Tensor:
        """Puts random operands in place, and returns what the output should be."""
        generator = torch.Generator().manual_seed(seed)

        def random(*size: int) -> torch.Tensor:
            return torch.randn(size, generator=generator)

        values = random(self.rows, self.inputs).to(rig.dtype)
        weights = (random(shape.weight_rows, self.inputs) / self.inputs**0.5).to(rig.dtype)
        rig.put(op.input, values)
        rig.put(op.weight, weights)
        weights = rig.as_stored(op.weight, weights).to(rig.dtype)
        expected: torch.Tensor = values.double() @ weights.double().T
        if op.bias:
            rig.put(op.bias, bias := random(shape.weight_rows))
            expected += bias
        if shape.gated:
            gate, up = expected.chunk(2, dim=1)
            expected = torch.nn.functional.silu(gate) * up
        if op.accumulate:
            rig.put(op.output, residual := random(self.rows, self.outputs))
            expected += residual
        return expected


def large_model_products(chip: Chip, quantised: bool = False) -> list[Product]:
    """Each kernel that Llama-3-8B takes, on a matrix just large enough to go round its pipeline."""
    tiles = dict.fromkeys(
        (output, default_tile(Shape(rows, outputs, inputs, output == "activated", quantised), chip))
        for output, (outputs, inputs) in (*LLAMA_8B.items(), ("residual", (4096, 4096)))
        for rows in LLAMA_8B_ROWS
        if output != "logits" or rows <= 256
    )
    return [
        Product(
            output,
            rows=tile.rows - 3 if tile.rows <= 64 else tile.rows + 3,
            outputs=tile.columns // (2 if output == "activated" else 1) + 16,
            inputs=tile.depth * ((tile.stages + 1) * tile.splits + 1),
            tile=tile,
            quantised=quantised,
        )
        for output, tile in tiles
    ]


def large_model_tiles(gpu: Gpu, quantised: bool = False) -> float:
    return max(product(gpu) for product in large_model_products(gpu.chip, quantised))


SKINNY, SPLIT, SQUARE = Tile(16, 32, 64, 4, 3), Tile(16, 32, 64, 4, 3, 3), Tile(64, 64, 64, 4, 3)
LARGEST = Tile(128, 256, 64, 8, 3)

CASES: dict[str, Callable[[Gpu], float]] = {
    "one row": Product("qkv", 1, 96, 256),
    "bias, ragged, f16": Product("qkv", 21, 75, 83, SKINNY, "fp16", biased=True),
    "gated bias, ragged": Product("activated", 70, 41, 150, SQUARE, biased=True),
    "gated, f16": Product("activated", 70, 48, 208, SQUARE, "fp16"),
    "residual, ragged": Product("residual", 67, 70, 77, SQUARE),
    "logits of some rows, f16": Product("logits", 5, 301, 64, SKINNY, "fp16"),
    "more rows than a group of tiles": Product("qkv", 16 * 17 + 5, 80, 64, SKINNY),
    "split residual bias, ragged": Product("residual", 19, 40, 450, SPLIT, biased=True),
    "split gated, f16": Product("activated", 7, 48, 448, SPLIT, "fp16"),
    "more splits than steps": Product("activated", 7, 48, 64, SPLIT, "fp16"),
    "nine of the largest tiles, ragged": Product("residual", 270, 600, 150, LARGEST, biased=True),
    "no rows": Product("activated", 0, 48, 448, SPLIT, "fp16"),
    "tiles of Llama-3-8B": large_model_tiles,
}
