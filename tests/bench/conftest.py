import argparse
import json

import pytest

from hostless.cli import bench
from support.scripted_server import scripted_server


@pytest.fixture
def server():
    with scripted_server() as scripted:
        yield scripted


@pytest.fixture
def run_bench(capsys, monkeypatch):
    """Runs the command with a small load, and gives its exit status and standard output."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def run(*arguments):
        parser = argparse.ArgumentParser()
        bench.add_arguments(parser)
        small = ["--num-prompts=2", "--random-input-len=5", "--random-output-len=3", "--timeout=20"]
        status = bench.run(parser.parse_args([*small, *arguments]))
        return status, capsys.readouterr().out

    return run


@pytest.fixture
def measure(run_bench):
    """Runs the command with --json, and gives what it printed, parsed."""

    def run(*arguments):
        status, output = run_bench("--json", *arguments)
        result = json.loads(output)
        assert status == (1 if result["failed"] else 0)
        return result

    return run
