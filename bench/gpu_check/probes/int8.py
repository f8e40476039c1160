"""The matmul with int8 weights, against torch on what the quantiser made of them."""

from collections.abc import Callable
from functools import partial

import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.int8_rows import GROUP
from ....kernels.matmul.launches import tiled
from ....kernels.matmul.tile import Shape, Tile
from ....kernels.operations import Buffer, Matmul, Matrix, Tensor
from ..batch import Batch, Run
from ..rig import Rig, compare
from .matmul import Product, large_model_tiles

# Hopper multiplies with mma.sync in those of two warps, and with wgmma in the other.
SKINNY, SPLIT, SQUARE = Tile(16, 32, 64, 2, 3), Tile(16, 32, 64, 2, 3, 3), Tile(64, 64, 64, 4, 3)

Int8Product = partial(Product, quantised=True)


def every_value(gpu: Gpu, dtype: str, tile: Tile) -> float:
    """Multiplies by the identity. Each weight must come out as value * scale, rounded once."""
    inputs, outputs = 3 * GROUP, 96
    generator = torch.Generator().manual_seed(0)
    values = torch.arange(outputs * inputs).remainder(255).sub(127).view(outputs, -1, GROUP)
    values[..., 0] = 127  # which makes the group's scale the one below
    scales = 2 ** torch.empty(*values.shape[:2], 1).uniform_(-23, 8, generator=generator)
    scales[5, 1] = 0
    weights = (values * scales.bfloat16().float()).flatten(1)

    matrix = Matrix((Tensor("weight", (outputs, inputs)),), quantised=True)
    op = Matmul(Buffer("normed", inputs), matrix, Buffer("logits", outputs))
    with Rig(gpu, Batch([Run(count=inputs)]), dtype=dtype) as rig:
        rig.put(op.input, torch.eye(inputs))
        rig.put(matrix, weights)
        shape, count = Shape.of(op, rig.step.bucket), rig.step.scheduler.tokens
        rig.run([tiled(op, shape, tile, gpu.chip, rig, count)])
        return compare(rig.get(op.output), weights.to(rig.dtype).T, tolerance=0)


CASES: dict[str, Callable[[Gpu], float]] = {
    "every value and scale, bf16": partial(every_value, dtype="bf16", tile=SKINNY),
    "every value and scale, f16": partial(every_value, dtype="fp16", tile=SQUARE),
    "bias, ragged, f16": Int8Product("qkv", 21, 75, 83, SKINNY, "fp16", biased=True),
    "gated bias, ragged": Int8Product("activated", 70, 41, 150, SQUARE, biased=True),
    "split residual bias, ragged": Int8Product("residual", 19, 40, 550, SPLIT, biased=True),
    "narrower than a group, f16": Int8Product("qkv", 3, 75, 7, SKINNY, "fp16", biased=True),
    "tiles of Llama-3-8B": partial(large_model_tiles, quantised=True),
}
