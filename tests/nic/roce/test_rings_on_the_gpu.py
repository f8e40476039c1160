"""The whole idea: one-sided RDMA into a GPU's memory, served by a persistent kernel."""

import json
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostless.kernels.cache import folder as kernel_cache
from support import soft_gpu
from support.clients import complete
from support.deployments import PATIENCE, Deployment
from support.gpu_servers import FLAGS, GpuEngine, write_gpu_model
from support.links import KEY, generate, request
from support.numerics import random_ids
from support.processes import Frontend

pytestmark = pytest.mark.slow

PROMPT, NEW_TOKENS = list(range(5, 12)), 3


def reply_of(server):
    status, reply = complete(server, NEW_TOKENS, prompt=PROMPT, logprobs=1)
    assert status == 200, reply
    return reply["choices"][0]["logprobs"]


def await_launch(host):
    """A real GPU polls for free. This one would take the guest's only core from the host."""
    host.wait_for("Engine ready", PATIENCE)
    host.node.run(["renice", "19", *map(str, host.children())], check=True)


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """What the machine answers. This also compiles the kernels, which would take a guest long."""
    model = write_gpu_model(tmp_path_factory.mktemp("gpu") / "model")
    with GpuEngine(model, "persistent") as engine, Frontend(engine) as frontend:
        over_shm = reply_of(frontend)
        (reply,) = generate(engine, request(PROMPT, NEW_TOKENS))
    return SimpleNamespace(model=model, over_shm=over_shm, ids=reply.ids)


@pytest.fixture(scope="module")
def started(booted_guests, outside):
    booted_guests.drop_caches()
    environment = KEY.environment() | soft_gpu.variables(peermem=True, write_ordering="none")
    environment["XDG_CACHE_HOME"] = str(kernel_cache().parents[1])
    flags = ["--device", "cuda", "--loop", "persistent", "--frontend-timeout", 120, *FLAGS]
    with ExitStack() as processes:
        deployment = Deployment(booted_guests, outside.model, processes, flags, environment)
        await_launch(deployment.engine)
        yield deployment


def test_a_request_goes_by_rdma_into_gpu_memory_while_the_host_is_stopped(deployment, outside):
    engine, over_shm = deployment.engine, outside.over_shm
    assert "rings of verbs peers in GPU memory, by nvidia-peermem, with a READ" in engine.stderr
    assert "The NIC can reach the KV pool" in engine.stderr
    deployment.await_status(lambda page: page["connections"] == 2)
    with deployment.frozen_host():
        over_rdma = reply_of(deployment)
    assert over_rdma["tokens"] == over_shm["tokens"]
    assert over_rdma["token_logprobs"] == pytest.approx(over_shm["token_logprobs"], abs=0.01)

    # The host can neither see a farewell in GPU memory nor clear the slot for the next peer.
    peer = [sys.executable, Path(__file__).with_name("pyverbs_peer.py"), deployment.address]
    for _ in range(2):
        answer = deployment.pair.frontend.run(
            [*peer, *map(str, [NEW_TOKENS, *PROMPT])], env=deployment.environment, check=True
        )
        assert json.loads(answer.stdout)["tokens"] == outside.ids
    *_, first, second = re.findall(r"Slot (\d+): verbs.*, rings in GPU memory", engine.stderr)
    assert first == second


def test_blocks_go_from_gpu_to_gpu_while_the_sources_host_is_stopped(deployment):
    with deployment.decode_engine() as peer:
        await_launch(peer)
        deployment.assert_pulls_by_verbs(peer, [random_ids(33, seed) for seed in range(3)], 1)
        for host in (deployment.engine, peer):
            assert re.search(r"A mover: verbs.*, blocks in GPU memory", host.stderr)
