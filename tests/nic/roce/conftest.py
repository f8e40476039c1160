"""Processes start slowly in a guest, so the tests of a file share them."""

from contextlib import ExitStack

import pytest

from support.deployments import ENGINE_FLAGS, ENVIRONMENT, Deployment
from support.processes import Serve


@pytest.fixture(scope="module")
def started(booted_guests, long_model):
    with ExitStack() as processes:
        yield Deployment(booted_guests, long_model, processes)


@pytest.fixture
def deployment(started):
    try:
        started.await_service()
        yield started
    finally:
        logs = started.engine.stderr + started.frontend.stderr
        print(logs)  # pytest shows it if the test failed
    started.pair.restore()
    assert "Traceback" not in logs


@pytest.fixture(scope="module")
def over_shm(long_model):
    with Serve(long_model, *ENGINE_FLAGS, env=ENVIRONMENT) as server:
        yield server
