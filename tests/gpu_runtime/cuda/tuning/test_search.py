from types import SimpleNamespace

import numpy as np
import pytest

from hostless.gpu_runtime.cuda.tuning.candidates import candidates
from hostless.gpu_runtime.cuda.tuning.search import fastest
from hostless.kernels.matmul.defaults import default_tile
from hostless.kernels.matmul.tile import Shape, Tile
from support.chips import CHIPS

SHAPE = Shape(16, 4096, 4096, False)
DEFAULT, SECOND, THIRD = (Tile(16, 32, 64, 4, stages) for stages in (2, 3, 4))


def choose(outcomes):
    """Among tiles whose time and result are given."""
    trial = SimpleNamespace(
        job=SimpleNamespace(shape=SHAPE),
        seconds=lambda tile: outcomes[tile][0],
        result=lambda tile: np.array([3.0, outcomes[tile][1]]),
    )
    return fastest(trial, list(outcomes))[1:]


def test_the_fastest_tile_wins():
    assert choose({DEFAULT: (10, 1), SECOND: (8, 1.004), THIRD: (9, 1)}) == (SECOND, 8, 10)


def test_a_gain_within_noise_leaves_the_default():
    assert choose({DEFAULT: (10, 1), SECOND: (9.9, 1)}) == (DEFAULT, 10, 10)


@pytest.mark.parametrize("wrong", [1.1, np.nan])
def test_a_tile_with_another_result_is_named_and_left_out(caplog, wrong):
    assert choose({DEFAULT: (10, 1), SECOND: (1, wrong), THIRD: (9, 1)}) == (THIRD, 9, 10)
    assert str(SECOND) in caplog.text


@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
@pytest.mark.parametrize("rows", [1, 64, 256, 8192])
@pytest.mark.parametrize("quantised", [False, True])
def test_candidates_are_bounded_and_possible_and_start_with_the_default(chip, rows, quantised):
    shape = SHAPE._replace(rows=rows, quantised=quantised)
    tiles = candidates(shape, chip, 4)
    assert len(set(tiles)) == 4
    assert tiles[0] == default_tile(shape, chip)
    assert not any(tile.flaw(shape, chip) for tile in candidates(shape, chip, 64))
