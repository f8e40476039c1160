import pytest

from hostless._native import ffi, lib
from hostless.bench.gpu_check.probes.sampling import CASES
from hostless.kernels.sampling import layout


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_sorting_reference(gpu, name):
    CASES[name](gpu)


def test_layout_is_that_of_the_wire():
    words = {name.upper(): field.offset // 4 for name, field in ffi.typeof("HlSampling").fields}
    seed = words.pop("SEED")
    assert (seed, seed + 1) == (layout.SEED_LOW, layout.SEED_HIGH)
    assert {name: getattr(layout, name) for name in words} == words
    assert ffi.sizeof("HlSampling") == 4 * layout.SAMPLING_WORDS
    assert layout.MASK_BITS_OFFSET == lib.HL_MASK_ALIGNMENT
    assert layout.MAX_STOP_IDS == lib.HL_MAX_STOP_IDS
    assert layout.MAX_BIASES == lib.HL_MAX_LOGIT_BIASES
    assert layout.MAX_ALTERNATIVES == lib.HL_MAX_TOP_LOGPROBS <= layout.ALTERNATIVE_ROOM
