from pathlib import Path

import pytest

from hostless.testbed.tiny_models import write_tiny_model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def smol_model():
    """A real model's folder, downloaded on first use."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))
