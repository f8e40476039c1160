"""The matmuls that an engine with these options would run. Only the model's config is read."""

from dataclasses import dataclass

from ....kernels.matmul.tile import Shape
from ....kernels.operations import Matmul
from ...capacity import without_blocks
from ...models.architectures import read_config
from ...models.decoder import build_program
from ...models.dummy import config_dtype
from ...models.locate import locate
from ...models.missing import missing_config
from ...models.quantization import with_int8_matrices
from ...models.settings import Settings
from ...models.weights import Dtype
from ...options import EngineOptions
from ...scheduler_config import Pace, scheduler_config
from ..loops import buckets
from ..matrix_rows import matrix_bytes
from ..steps import float32_buffers


@dataclass(frozen=True)
class Job:
    operation: Matmul
    shape: Shape
    dtype: str
    output_type: str
    model_bytes: int


def read_settings(model: str) -> Settings:
    files = locate(model)
    if files.find("config.json") is None:
        raise missing_config(files)
    return Settings.read(files, "config.json")


def jobs(settings: Settings, options: EngineOptions, default_tokens: int) -> list[Job]:
    """One for each shape, those with the fewest rows first."""
    config = read_config(settings)
    program = build_program(config)
    if options.quantization == "int8":
        program = with_int8_matrices(program)
    dtype = "fp16" if config_dtype(settings) is Dtype.F16 else "bf16"
    capacity = without_blocks(options, config.rope.max_positions, default_tokens)
    limits = scheduler_config(options, capacity, program, config.embedding_rows, Pace(0, 0))
    matmuls = [op for op in program.operations if isinstance(op, Matmul)]
    in_float32, size = float32_buffers(program), sum(matrix_bytes(op.weight) for op in matmuls)
    found: dict[Shape, Job] = {}
    for bucket in buckets(limits):
        for op in matmuls:
            shape = Shape.of(op, bucket)
            output_type = "fp32" if op.output in in_float32 else dtype
            found.setdefault(shape, Job(op, shape, dtype, output_type, size))
    return sorted(found.values(), key=lambda job: job.shape.rows)
