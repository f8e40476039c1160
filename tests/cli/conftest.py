import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.clients import write_long_model
from support.processes import Engine, Frontend, Serve


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("long"))


@pytest.fixture
def resized(tmp_path):
    """Makes a model for `--load-format dummy`, whose config may be of any size."""

    def make(**changes):
        config = write_tiny_model(tmp_path / "resized") / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        return config.parent

    return make


@pytest.fixture
def start(long_model):
    """Starts "serve" or its "halves", and returns the commands that hold each role."""
    with ExitStack() as stack:

        def run(layout, *, engine=(), frontend=()):
            engine = ["--threads", 1, *engine]
            if layout == "serve":
                back = front = stack.enter_context(Serve(long_model, *engine, *frontend))
            else:
                back = stack.enter_context(Engine(long_model, *engine))
                front = stack.enter_context(Frontend(back, *frontend))
            return SimpleNamespace(engine=back, frontend=front)

        yield run
