import pytest

from support.clients import write_long_model
from support.clusters import Cluster, ask


@pytest.fixture(scope="session")
def fleet_model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("fleet-model"))


@pytest.fixture
def cluster(fleet_model):
    with Cluster(fleet_model) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def module_cluster(fleet_model):
    with Cluster(fleet_model) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def served_whole(module_cluster):
    """The tokens that one engine with no cache and no peers gives."""
    frontend = module_cluster.frontend(module_cluster.engines(["--no-enable-prefix-caching"]))
    return lambda *arguments, **fields: ask(frontend, *arguments, **fields).tokens
