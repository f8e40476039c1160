import asyncio

import pytest

from hostless.bench.simulator.measure import measure
from hostless.bench.simulator.timings import Effort
from hostless.gpu_runtime.options import EngineOptions
from support.soft_gpu import installed


@pytest.mark.slow
def test_a_gpu_is_measured_and_its_link_assumed(tiny_model):
    options = EngineOptions(
        model=str(tiny_model),
        device="cuda",
        loop="host",
        max_model_len=128,
        max_num_seqs=2,
        max_num_batched_tokens=32,
        kv_cache_tokens=512,
    )
    with installed():
        profile = asyncio.run(measure(options, "auto", effort=Effort(1, *[0.01] * 4)))
    assert (profile.device, profile.max_num_batched_tokens) == ("cuda", 2048)
    assert "soft GPU" in profile.measured_on
    assert profile.sources["link"].startswith("Assumed")
