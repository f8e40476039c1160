"""Time a model's matmuls on this GPU, and keep the fastest tiles for later starts."""

import argparse

from ..errors import HostlessError
from ..gpu_runtime.options import EngineOptions
from . import arguments
from .engine_flags import add_quantization_flag
from .streams import announce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="a Hugging Face Hub id, or a folder; only its config is read"
    )
    add(
        "--max-num-seqs",
        type=arguments.count(1, 4096),
        metavar="N",
        help="as the model will be served (default: as for serve)",
    )
    add(
        "--max-num-batched-tokens",
        type=arguments.count(1, 2**17),
        metavar="N",
        help="as the model will be served (default: as for serve)",
    )
    add_quantization_flag(add)
    add(
        "--candidates",
        type=arguments.count(1, 64),
        default=16,
        metavar="N",
        help="the most tiles to time for each matmul, with its default (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    try:
        _tune(args)
    except HostlessError as error:  # one of the CUDA device's remedies is of no use here
        raise HostlessError(str(error).replace(", or use --device cpu", "")) from error
    return 0


def _tune(args: argparse.Namespace) -> None:
    from ..gpu_runtime.cuda.presence import require_extra

    require_extra()
    from ..bench.tune import tune

    options = EngineOptions(
        model=args.model,
        quantization=args.quantization,
        max_num_seqs=args.max_num_seqs,
        max_num_batched_tokens=args.max_num_batched_tokens,
    )
    tune(options, args.candidates, announce)
