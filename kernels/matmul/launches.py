"""A Matmul is one launch."""

from ..launches import Launch, Pointer, launch
from ..operations import Matmul
from ..step import Chip, Step, StepMemory, row_stride
from ..tiles import tile_for
from .tile import Shape, Tile


def matmul(operation: Matmul, step: Step) -> list[Launch]:
    shape = Shape.of(operation, step.bucket)
    row_count = step.scheduler.row_count(operation.input.rows)
    tile = tile_for(shape, step.chip)
    return [tiled(operation, shape, tile, step.chip, step.memory, row_count)]


def tiled(
    operation: Matmul, shape: Shape, tile: Tile, chip: Chip, memory: StepMemory, row_count: Pointer
) -> Launch:
    bias, partial_sums, arrivals = Pointer(0, "fp32"), Pointer(0, "fp32"), Pointer(0, "i32")
    if operation.bias:
        bias = memory.weight(operation.bias)
    if tile.splits > 1:
        partial_sums = memory.scratch("matmul_partial_sums", "fp32", tile.partial_sums(shape))
        arrivals = memory.scratch("matmul_arrivals", "i32", tile.needed(shape))
    return launch(
        "matmul.kernel:matmul",
        (_blocks(shape, tile, chip), tile.splits),
        {
            "row_count": row_count,
            "input": memory.buffer(operation.input),
            "weight": memory.weight(operation.weight),
            "bias": bias,
            "output": memory.buffer(operation.output),
            "partial_sums": partial_sums,
            "arrivals": arrivals,
            "outputs": shape.outputs,
            "inputs": shape.inputs,
            "input_stride": row_stride(shape.inputs),
            "output_stride": row_stride(shape.outputs),
        },
        {
            "ROWS": tile.rows,
            "COLUMNS": tile.columns,
            "DEPTH": tile.depth,
            "SPLITS": tile.splits,
            "RAGGED": shape.inputs % tile.depth != 0,
            "BIASED": operation.bias is not None,
            "GATED": shape.gated,
            "ACCUMULATE": operation.accumulate,
            "STREAMED": tile.is_streamed(shape, chip),
        },
        warps=tile.warps,
        stages=tile.stages,
    )


def _blocks(shape: Shape, tile: Tile, chip: Chip) -> int:
    """Where one block fills a multiprocessor, each takes many tiles, and none starts in vain."""
    alone = 2 * tile.shared_bytes_for(shape) > chip.shared_bytes
    if alone and shape.rows > tile.rows and tile.splits == 1:
        return min(tile.needed(shape), chip.multiprocessors)
    return tile.needed(shape)
