"""Launches of the row-wise kernels. Only their grids differ between buckets."""

from ..launches import ELEMENT_BYTES, Argument, Launch, Pointer, launch
from ..operations import Embed, GatherLogitRows, RmsNorm, RopeAngles
from ..step import Step, power_of_two, row_stride

COPY_TILE = 1024
ANGLE_TILE = 64
LARGEST_NORM_TILE = 8192
NORM_COLUMNS_PER_WARP = 512


def embed(op: Embed, step: Step) -> list[Launch]:
    stride = row_stride(op.output.width)
    arguments: dict[str, Argument] = {
        "count": step.scheduler.tokens,
        "token_id": step.scheduler.token_id,
        "table": step.memory.weight(op.table),
        "output": step.memory.buffer(op.output),
        "stride": stride,
        "scale": float(op.scale),
    }
    grid = (step.bucket.tokens, -(-stride // COPY_TILE))
    return [launch("rowwise.kernel:embed", grid, arguments, {"TILE": COPY_TILE})]


def gather_logit_rows(op: GatherLogitRows, step: Step) -> list[Launch]:
    """Rows of any type are copied as 16-bit words, so that one kernel serves them all."""
    source, output = step.memory.buffer(op.input), step.memory.buffer(op.output)
    stride = row_stride(op.input.width) * ELEMENT_BYTES[source.element] // ELEMENT_BYTES["fp16"]
    arguments: dict[str, Argument] = {
        "count": step.scheduler.logit_rows,
        "source_row": step.scheduler.row_token,
        "source": Pointer(source.address, "fp16"),
        "output": Pointer(output.address, "fp16"),
        "stride": stride,
    }
    grid = (step.bucket.logit_rows, -(-stride // COPY_TILE))
    return [launch("rowwise.kernel:gather_rows", grid, arguments, {"TILE": COPY_TILE})]


def rms_norm(op: RmsNorm, step: Step) -> list[Launch]:
    width, rows = op.input.width, op.input.rows
    arguments: dict[str, Argument] = {
        "count": step.scheduler.row_count(rows),
        "source": step.memory.buffer(op.input),
        "weight": step.memory.weight(op.weight),
        "output": step.memory.buffer(op.output),
        "stride": row_stride(width),
        "epsilon": float(op.epsilon),
    }
    tile = min(power_of_two(width), LARGEST_NORM_TILE)
    constants = {"WIDTH": width, "TILE": tile}
    warps = max(tile // NORM_COLUMNS_PER_WARP, 1)
    grid = (step.bucket.rows(rows),)
    return [launch("rowwise.kernel:rms_norm", grid, arguments, constants, warps=warps)]


def rope_angles(op: RopeAngles, step: Step) -> list[Launch]:
    pairs = op.output.width // 2
    arguments: dict[str, Argument] = {
        "count": step.scheduler.tokens,
        "position": step.scheduler.position,
        "frequencies": step.memory.weight(op.frequencies),
        "output": step.memory.buffer(op.output),
        "stride": row_stride(op.output.width),
        "pairs": pairs,
        "scale": float(op.scale),
    }
    grid = (step.bucket.tokens, -(-pairs // ANGLE_TILE))
    return [launch("rowwise.kernel:rope_angles", grid, arguments, {"TILE": ANGLE_TILE}, warps=2)]
