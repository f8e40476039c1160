import json

import numpy as np
import pytest

from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support.numerics import edited_tensors


@pytest.fixture(scope="session")
def model_with_logits(tmp_path_factory):
    """Writes a model that gives exactly these logits, whatever its input."""

    def write(logits):
        folder = write_tiny_model(
            tmp_path_factory.mktemp("constant"),
            dtype="f32",
            vocab_size=len(logits),
            hidden_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            num_key_value_heads=1,
            rms_norm_eps=1e-12,
        )
        with edited_tensors(folder) as tensors:
            for name, values in tensors.items():
                values[...] = "norm" in name or "embed" in name
            tensors["lm_head.weight"][:, 0] = np.float32(logits)
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        tokenizer["model"]["vocab"] |= {f"word{n}": n for n in range(VOCAB_SIZE, len(logits))}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return folder

    return write
