"""Real GPUs, as a step sees them beside the persistent scheduler."""

from pathlib import Path
from types import SimpleNamespace

from hostless.gpu_runtime.capacity import with_blocks, without_blocks
from hostless.gpu_runtime.cuda.loops import scheduler_view
from hostless.gpu_runtime.cuda.steps import MADE_UP_ADDRESS, Addresses, Steps
from hostless.gpu_runtime.cuda.weights import WeightLayout
from hostless.gpu_runtime.models.architectures import read_config
from hostless.gpu_runtime.models.decoder import build_program
from hostless.gpu_runtime.models.dummy import DummyWeights, config_dtype
from hostless.gpu_runtime.models.quantization import with_int8_matrices
from hostless.gpu_runtime.models.settings import Settings
from hostless.gpu_runtime.options import EngineOptions
from hostless.gpu_runtime.scheduler_config import Pace, scheduler_config
from hostless.kernels.step import Chip

CHIPS = {
    "A100": Chip("NVIDIA A100-SXM4-80GB", 80, 107, 163 * 1024),
    "L40S": Chip("NVIDIA L40S", 89, 141, 99 * 1024),
    "H100": Chip("NVIDIA H100 80GB HBM3", 90, 131, 227 * 1024),
    "B200": Chip("NVIDIA B200", 100, 147, 227 * 1024),
}


def lowered(config_json, chip, **options):
    """Each bucket's launches, as the engine lowers them, but with made-up addresses."""
    settings = Settings(Path("config.json"), config_json)
    config, options = read_config(settings), EngineOptions(model="", **options)
    program = build_program(config)
    if options.quantization == "int8":
        program = with_int8_matrices(program)
    capacity = with_blocks(without_blocks(options, config.rope.max_positions, 8192), 2**15)
    limits = scheduler_config(options, capacity, program, config.embedding_rows, Pace(1, 1))
    weights = WeightLayout(program, DummyWeights(config_dtype(settings), seed=0))
    view = scheduler_view(limits, MADE_UP_ADDRESS)
    addresses = Addresses(MADE_UP_ADDRESS, MADE_UP_ADDRESS, view, lambda *_: MADE_UP_ADDRESS)
    return Steps(SimpleNamespace(program=program), weights, chip).lower(limits, addresses)
