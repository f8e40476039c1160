"""What an engine offers to other nodes, and the roles that it refuses."""

import asyncio

import pytest

from support.engines import hosted
from support.gpu_servers import GpuEngine, write_gpu_model
from support.links import request
from support.numerics import random_ids
from support.peers import connected_peer
from support.processes import Serve, run_hostless

pytestmark = pytest.mark.slow


def offer_and_counters(engine):
    """After a request that names a source, which an engine with no mover must ignore."""

    async def run():
        async with connected_peer(engine.address) as peer, peer.counting() as growth:
            await peer.submit(request(random_ids(20), 1), peer)
        return peer.offer, growth

    return asyncio.run(run())


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_a_role_needs_prefix_caching_and_says_so_before_it_looks_for_the_model(role):
    flags = ["--listen", "127.0.0.1:0", "--role", role, "--no-enable-prefix-caching"]
    refusal = run_hostless("engine", "/no/such/model", *flags)
    (line,) = refusal.stderr.splitlines()
    assert refusal.returncode == 1
    assert line.endswith("leave out --no-enable-prefix-caching, or use --role both.")


def test_without_prefix_caching_an_engine_shows_its_load_and_no_blocks(tiny_model):
    with hosted(tiny_model, role="both", enable_prefix_caching=False) as engine:
        offer, growth = offer_and_counters(engine)
    assert (offer.serves, offer.pulls) == (False, False)
    assert (growth["pulls"], growth["computed_tokens"]) == (0, 20)
    assert growth["picoseconds_per_work"] + growth["step_ns"] > 0


def test_without_gpudirect_a_gpu_engine_serves_and_shows_its_directory(tmp_path):
    with GpuEngine(write_gpu_model(tmp_path), "persistent", "--fabric", "shm") as engine:
        offer, growth = offer_and_counters(engine)
        assert "needs verbs with GPUDirect: no RDMA port is in use" in engine.output()
    assert (offer.serves, offer.pulls) == (False, False)
    assert (growth["pulls"], growth["cached_blocks"]) == (0, 1)
    assert growth["step_ns"] > 0


def test_the_engine_of_serve_has_no_memory_for_peers(tiny_model):
    with Serve(tiny_model) as server:
        mapped = {each.path.split()[0] for each in server.host.memory_maps()}
    ours = {path.removeprefix("/memfd:hostless-") for path in mapped if "memfd:hostless" in path}
    assert {"control", "status"} <= ours
    assert not ours & {"directory", "pulls", "contents", "kv"}
