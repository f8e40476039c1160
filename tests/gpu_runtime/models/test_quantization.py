"""The int8 format, which both devices share."""

import numpy as np
import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.quantization import quantise
from hostless.gpu_runtime.models.weight_reader import Chunk, program_weights
from hostless.gpu_runtime.models.weights import Dtype, from_float32, to_float32
from hostless.kernels.operations import Matrix, Tensor
from hostless.testbed.tiny_models import write_tiny_model
from support.quantised import quantised


def quantise_rows(rows, dtype, first=0):
    values, scales = quantise(Matrix((Tensor("up", rows.shape),)), Chunk(0, first, dtype, rows))
    return values.reshape(*scales.shape, -1), to_float32(scales, Dtype.BF16)[..., None]


@pytest.mark.parametrize("dtype", Dtype)
@pytest.mark.parametrize("inputs", [1, 32, 75])
def test_weights_of_any_size_are_quantised_as_the_format_says(dtype, inputs):
    exponents = np.arange(-30, 13) if dtype is Dtype.F16 else np.arange(-152, 125)
    normal = np.random.default_rng(0).standard_normal((len(exponents), inputs), np.float32)
    rows = from_float32(np.ldexp(normal, exponents[:, None]), dtype)
    values, scales = quantise_rows(rows, dtype)
    expected_values, expected_scales = quantised(to_float32(rows, dtype))
    np.testing.assert_array_equal(scales, expected_scales)
    np.testing.assert_array_equal(values, expected_values)
    assert 126 <= np.abs(expected_values).max() <= 127
    assert not scales.all()


@pytest.mark.parametrize("dtype", Dtype)
@pytest.mark.parametrize("poison", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_refused_by_its_row(dtype, poison):
    rows = np.ones((5, 75), np.float32)
    rows[3, 74] = poison
    with pytest.raises(HostlessError, match=r"Row 103 of .up. holds a NaN.*--quantization"):
        quantise_rows(from_float32(rows, dtype), dtype, first=100)


def test_every_matrix_but_a_router_is_quantised_and_a_tied_head_only_once(tmp_path):
    folder = str(write_tiny_model(tmp_path, "mixtral", tie_word_embeddings=True))
    plain, int8 = (
        [each for each in program_weights(model.program) if isinstance(each, Matrix)]
        for model in (load_model(folder), load_model(folder, quantization="int8"))
    )
    assert [each.parts for each in int8] == [each.parts for each in plain]
    assert not any(each.quantised for each in plain)
    routers = [each.parts[0].name.endswith(".gate.weight") for each in int8]
    assert any(routers)
    assert [not each.quantised for each in int8] == routers


def test_an_unknown_format_is_refused(tiny_model):
    with pytest.raises(HostlessError, match=r"no quantization .awq.; use one of none, int8"):
        load_model(str(tiny_model), quantization="awq")
