import pytest

from hostless.gpu_runtime.capacity import Capacity
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.options import EngineOptions
from hostless.gpu_runtime.scheduler_config import CPU_PACE, scheduler_config
from hostless.testbed.tiny_models import write_tiny_model

# A token meets 20,480 weights of attention, and 12,288 of each MLP in the first layer.
WIDTH = {"intermediate_size": 64}


@pytest.mark.parametrize(
    ("architecture", "options", "budget", "parity", "least_chunk"),
    [
        ("llama", {}, 512, 128, 16),
        ("mixtral", {"num_local_experts": 1, "num_experts_per_tok": 1}, 512, 128, 16),
        ("mixtral", {"num_local_experts": 16}, 512, 180, 76),
        ("mixtral", {"num_local_experts": 16}, 40, 180, 40),
    ],
)
def test_a_chunk_pays_for_the_experts_it_uses_and_is_worth_reading_them_all(
    tmp_path, architecture, options, budget, parity, least_chunk
):
    model = load_model(str(write_tiny_model(tmp_path, architecture, **WIDTH | options)))
    capacity = Capacity(max_length=64, seats=4, token_budget=budget, blocks=16)
    config = scheduler_config(
        EngineOptions(model="tiny"), capacity, model.program, model.vocab_size, CPU_PACE
    )
    assert (config.attention_parity, config.min_chunk) == (parity, least_chunk)
