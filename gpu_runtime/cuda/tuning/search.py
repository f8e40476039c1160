"""Finds the fastest tile for each job."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....kernels.compiler import compile_kernels
from ....kernels.matmul.tile import Shape, Tile
from ....kernels.step import Chip
from ...machine import usable_cores
from ..driver import Gpu
from ..functions import Functions
from .candidates import candidates
from .trial import MadeUpMemory, Trial
from .workload import Job

log = logging.getLogger(__name__)

# A smaller gain may be noise, and is not worth another kernel to compile.
LEAST_GAIN = 1.02
# Two units in bfloat16's last place: tiles differ in the order of their sums.
TOLERANCE = 2**-6


class Choice(NamedTuple):
    shape: Shape
    tile: Tile
    seconds: float
    default_seconds: float


def search(gpu: Gpu, jobs: Sequence[Job], most_candidates: int) -> Iterator[Choice]:
    chip, functions = gpu.chip.beside_the_scheduler(), Functions(gpu)
    for job, tiles in _compiled_candidates(jobs, chip, most_candidates).items():
        with Trial(job, gpu, functions, chip) as trial:
            yield fastest(trial, tiles)


def fastest(trial: Trial, tiles: Sequence[Tile]) -> Choice:
    """Of those that agree with the first, which is the default."""
    shape, (default, *others) = trial.job.shape, tiles
    expected = trial.result(default)
    right = []
    for tile in others:
        if np.allclose(trial.result(tile), expected, TOLERANCE, TOLERANCE):
            right.append(tile)
        else:
            log.warning("Leaving out %s for %s: its result differs from the default's", tile, shape)
    # There and back again, so that a GPU that slows as it warms favours none.
    times = {tile: trial.seconds(tile) for tile in (default, *right)}
    times = {tile: (first + trial.seconds(tile)) / 2 for tile, first in reversed(times.items())}
    best = min(times, key=lambda tile: times[tile] * (1 if tile == default else LEAST_GAIN))
    return Choice(shape, best, times[best], times[default])


def _compiled_candidates(jobs: Sequence[Job], chip: Chip, most: int) -> dict[Job, list[Tile]]:
    """All are compiled at once, to keep the cores busy. Those that spill registers are dropped."""
    kernels = {
        (job, tile): MadeUpMemory(job).launch(tile, chip).kernel
        for job in jobs
        for tile in candidates(job.shape, chip, most)
    }
    binaries = compile_kernels(kernels.values(), chip.capability, usable_cores())
    tiles: dict[Job, list[Tile]] = {job: [] for job in jobs}
    for (job, tile), kernel in kernels.items():
        if not tiles[job] or not binaries[kernel].spilled_bytes:
            tiles[job].append(tile)
    return tiles
