import os
import signal
import sys
from pathlib import Path

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.soft_gpu import gpu  # noqa: F401
from support.testbeds import booted_guests, guests  # noqa: F401

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = ("guests", "tests/tooling/test_packaging.py", "tests/csrc/")


def pytest_configure():
    # Without bytecode, each of hundreds of processes would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # Torch's threads would spin for cores that other workers hold.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def smol_model():
    """A real model's folder, downloaded on first use."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """An ignored signal is inherited, as under nohup. One that has a handler is reset on exec."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a costly fixture go to one worker: those of a file, and all with guests."""
    for item in items:
        uses_guests = "booted_guests" in item.fixturenames or "conformance" in item.path.parts
        group = "guests" if uses_guests else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    yield
    if hasattr(config, "workerinput"):
        _put_the_longest_first(items)


def _put_the_longest_first(items):
    """So that no worker is left alone with a long group at the end."""

    def group(item):
        return item.get_closest_marker("xdist_group").args[0]

    slow = {group(item) for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (not group(item).startswith(LONGEST), group(item) not in slow))
