import pytest

from hostless.cli.cluster_file import load


@pytest.fixture
def read(tmp_path):
    """Loads a cluster file with this text, or these bytes."""

    def read(content, name="cluster.toml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path)

    return read
