"""The I/O that a route needs, with a real prefill engine, decode engine and pool."""

import asyncio
from array import array
from contextlib import asynccontextmanager

import pytest

from hostless.frontends.routing import cluster as cluster_module
from hostless.frontends.routing.cluster import Cluster
from hostless.kvfabric.block_names import BlockNames
from hostless.nic.address import Address
from hostless.nic.fabric_options import FabricOptions
from hostless.ringbuf.records import KvSource
from support import clusters
from support.links import KEY, PATIENCE, Reply, connected, request, until
from support.processes import frozen

pytestmark = pytest.mark.slow
PREFILL, DECODE, POOL = range(3)


@pytest.fixture(scope="module")
def nodes(tiny_model):
    with clusters.Cluster(tiny_model) as processes:
        yield [*processes.engines("prefill", "decode"), processes.pool()]


class Rig:
    def __init__(self, cluster, link):
        self.cluster, self.link = cluster, link
        self._naming = BlockNames(KEY, link.engine.fingerprint)

    def route(self, prompt, usable=(PREFILL, DECODE)):
        names = self._naming.blocks(self._naming.tenant(""), array("I", prompt))
        return self.cluster.route(names, len(prompt), usable)

    def id_of(self, role):
        return next(view.offer.node for view in self.cluster.nodes() if view.offer.role == role)

    async def connected(self):
        await until(lambda: [view.sources for view in self.cluster.nodes()] == [2, 2, 2])


@pytest.fixture(autouse=True)
def patient_refreshes(monkeypatch):
    monkeypatch.setattr(cluster_module, "LONGEST_REFRESH_SECONDS", PATIENCE)


@asynccontextmanager
async def rigged(nodes):
    *engines, pool = (Address.parse(node.address) for node in nodes)
    async with connected(engines[PREFILL]) as link, asyncio.timeout(PATIENCE):
        model, options = link.engine.fingerprint, FabricOptions()
        cluster = Cluster(
            engines, [pool], KEY, options, model, "cache-aware", silence_seconds=PATIENCE
        )
        cluster.start()
        try:
            rig = Rig(cluster, link)
            await rig.connected()
            yield rig
        finally:
            await cluster.close()


def test_a_prefill_has_begun_once_its_engine_publishes_a_block_that_it_lacked(nodes):
    prompt = clusters.prompt_of(500, "begun")

    async def run():
        async with rigged(nodes) as rig:
            await Reply(rig.link, request(prompt[:100], 1))
            await rig.cluster.refresh()
            route = rig.route(prompt)
            begun = asyncio.create_task(rig.cluster.begun(route))
            await rig.cluster.refresh()
            assert not begun.done()
            await Reply(rig.link, request(prompt, 0))
            await begun
            assert rig.cluster.following(route, True) == KvSource(rig.id_of("prefill"), 31)

    asyncio.run(run())


def test_a_pool_is_the_source_once_it_has_fetched_and_none_if_it_is_frozen(nodes, monkeypatch):
    prompt = clusters.prompt_of(200, "pool")

    async def run():
        async with rigged(nodes) as rig:

            def pooled():
                rig.cluster.settle(route := rig.route(prompt, [DECODE]))
                return route.needs_fetch and route.source.blocks == 12

            await Reply(rig.link, request(prompt, 1))
            await rig.cluster.leave(PREFILL)
            await until(pooled)
            monkeypatch.setattr(cluster_module, "LONGEST_FETCH_SECONDS", PATIENCE)
            route, other = rig.route(prompt, [DECODE]), rig.route(prompt, [DECODE])
            await rig.cluster.prepare(route)
            assert route.source == KvSource(rig.id_of("pool"), 12)

            monkeypatch.setattr(cluster_module, "LONGEST_FETCH_SECONDS", 0.05)
            with frozen(nodes[POOL].tree[0]):
                assert other.needs_fetch
                await rig.cluster.prepare(other)
                assert other.source is None
                assert not pooled()

            assert rig.cluster.join(Address.parse(nodes[PREFILL].address), is_pool=False) == PREFILL
            await rig.connected()
            await rig.cluster.refresh()
            assert rig.route(prompt, [DECODE]).source == KvSource(rig.id_of("prefill"), 12)

    asyncio.run(run())
