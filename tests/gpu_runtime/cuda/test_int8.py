"""An engine with `--quantization int8`, against `transformers` on the dequantised weights."""

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.gpu_servers import gpu_server
from support.numerics import random_ids
from support.quantised import dequantised_copy

pytestmark = pytest.mark.slow


def answered(model):
    with gpu_server(model, "persistent", "--quantization", "int8") as server:
        assert "Quantising the weights to int8" in server.engine.output()
        server.generate(random_ids(40), 6, echo=True)
    return server


def test_a_model_with_biases_and_a_tied_head_agrees_and_is_really_quantised(tmp_path):
    model = write_tiny_model(
        tmp_path / "model", "qwen2", dtype="f16", head_dim=16, tie_word_embeddings=True
    )
    server = answered(model)
    with pytest.raises(AssertionError):
        server.assert_agrees()
    server.model = dequantised_copy(model, tmp_path / "dequantised")
    server.assert_agrees()
