import pytest

from hostless._native import lib
from hostless.gpu_runtime.draft_costs import draft_costs
from hostless.gpu_runtime.models.load import load_model
from hostless.testbed.tiny_models import write_tiny_model

PARITY = 1000


def costs(folder, read_time, **options):
    return draft_costs(load_model(str(folder), **options).program, PARITY, read_time)


@pytest.mark.parametrize(("quantization", "tokens"), [("none", 4), ("int8", 2)])
def test_a_dense_models_overhead_is_the_time_to_read_its_weights(tiny_model, quantization, tokens):
    assert (
        costs(tiny_model, 4, quantization=quantization).step_overhead == tokens * lib.HL_TOKEN_TIME
    )


def test_context_weighs_more_on_a_device_that_reads_slowly_for_its_arithmetic(tiny_model):
    assert costs(tiny_model, 1).decode_parity == PARITY > 10 * costs(tiny_model, 128).decode_parity


def test_a_token_that_reads_experts_of_its_own_leaves_little_to_share(tmp_path):
    assert (
        0 < costs(write_tiny_model(tmp_path, "mixtral"), 128).step_overhead < 4 * lib.HL_TOKEN_TIME
    )
