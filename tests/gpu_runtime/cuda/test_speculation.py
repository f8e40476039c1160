import pytest

from support.gpu_servers import gpu_server
from support.numerics import random_ids

NEW_TOKENS = 24


@pytest.mark.slow
def test_logprobs_agree_with_transformers_past_accepted_and_rejected_drafts(gpu_model):
    prompt = random_ids(20, seed=128)  # the tiny model's reply to it has runs of one token
    with gpu_server(gpu_model, "persistent") as server:
        server.generate(prompt, NEW_TOKENS)
        status = server.status()
    accepted = NEW_TOKENS - status.steps
    rejected = status.computed_tokens - (len(prompt) + NEW_TOKENS - 1)
    assert min(accepted, rejected) > 0
    server.assert_agrees()
