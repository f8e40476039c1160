import json

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.clients import write_long_model
from support.clusters import Cluster


@pytest.fixture(scope="package")
def alpha_model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("alpha"))


@pytest.fixture(scope="package")
def beta_model(tmp_path_factory):
    """Other weights, another length, and a tokenizer in which "a" and "b" have changed places."""
    folder = write_tiny_model(tmp_path_factory.mktemp("beta"), seed=1, max_position_embeddings=8192)
    file = folder / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    file.write_text(json.dumps(tokenizer))
    return folder


@pytest.fixture(scope="package")
def tuned_model(tmp_path_factory):
    """Alpha with other weights."""
    folder = tmp_path_factory.mktemp("tuned")
    return write_tiny_model(folder, seed=2, max_position_embeddings=2**18)


@pytest.fixture
def cluster(alpha_model):
    with Cluster(alpha_model) as cluster:
        yield cluster
