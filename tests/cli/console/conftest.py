import sys

import pytest

from hostless.cli.main import main
from support.scripted_server import scripted_server


@pytest.fixture
def server():
    with scripted_server() as scripted:
        yield scripted


@pytest.fixture
def piped(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, and gives its exit status, stdout and stderr."""
    for variable in ("OPENAI_API_KEY", "HOSTLESS_API_KEY"):
        monkeypatch.delenv(variable, raising=False)

    def run(*words, stdin=b"Hi\n"):
        (tmp_path / "stdin").write_bytes(stdin)
        with open(tmp_path / "stdin") as file, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", file)
            return main([*map(str, words)]), *capsys.readouterr()

    return run
