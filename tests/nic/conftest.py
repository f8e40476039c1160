import pytest

from support.clients import write_long_model
from support.processes import Engine


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("long"))


@pytest.fixture(scope="module")
def engine(long_model):
    with Engine(long_model, "--threads", 1, "--max-num-seqs", 4) as running:
        yield running
