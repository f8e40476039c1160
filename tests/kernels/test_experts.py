import pytest

from hostless.bench.gpu_check.probes.experts import CASES, tile_mixtures
from support.chips import CHIPS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", [name for name in CASES if name != "every tile"])
def test_the_mixture_agrees_with_torch(gpu, case):
    CASES[case](gpu)


@pytest.mark.parametrize("mixture", tile_mixtures(CHIPS["H100"]), ids=lambda each: str(each.tile))
def test_every_tile_of_an_h100(gpu, mixture):
    mixture(gpu)
