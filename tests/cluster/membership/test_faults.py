"""Nodes, links and etcd fail under load. No request fails, and no token differs."""

import pytest

from support.clients import write_long_model
from support.clusters import Cluster, Figures, ask
from support.loaded_cluster import PROMPTS, REPLY, LoadedCluster
from support.processes import frozen, run_hostless

pytestmark = pytest.mark.slow

OUTAGE = "Cannot use etcd"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def right(model):
    """The answers of one engine that is left in peace."""
    with Cluster(model) as alone:
        frontend = alone.frontend(alone.engines("both"))
        return [ask(frontend, prompt, REPLY).tokens for prompt in PROMPTS]


@pytest.fixture
def cluster(model, right):
    with LoadedCluster(model, right) as cluster:
        yield cluster


def pair_under_load(cluster):
    engines = cluster.engine(), cluster.engine()
    cluster.start_frontend()
    cluster.start_load(*engines)
    return engines


def await_figure(cluster, key, value):
    cluster.load.wait_until(lambda: Figures(cluster.frontend)[key] == value, f"{key} = {value}")


def failovers(cluster):
    return Figures(cluster.frontend)["failovers_total"]


def test_an_engine_joins_and_another_is_drained(cluster):
    cluster.start_frontend("--workers=2")
    old = cluster.engine(lease=600)
    cluster.start_load(old)

    new = cluster.engine()
    cluster.load.is_served_by(old, new)

    drain = run_hostless("drain", old.registered, launcher=cluster.front.launcher)
    assert drain.returncode == 0, drain.stderr
    assert old.finish() == 0
    cluster.awaits_entries(new)
    cluster.load.is_served_by(new)
    await_figure(cluster, ("node_up", old.registered), None)


def test_an_engine_is_killed_and_starts_again(cluster):
    victim, survivor = pair_under_load(cluster)
    for _ in range(5):  # it may be idle at that moment
        victim.process.kill()
        cluster.load.is_served_by(survivor)
        cluster.awaits_entries(survivor)
        await_figure(cluster, ("node_up", victim.registered), None)
        victim = cluster.engine(victim.machine)
        cluster.load.is_served_by(victim, survivor)
        if failovers(cluster):
            return
    pytest.fail("no request was on the engine that was killed")


def test_one_engine_is_cut_off_from_the_frontend_and_then_the_other_from_all(cluster):
    first, second = pair_under_load(cluster)
    with cluster.network.partition(first.machine, cluster.front):
        cluster.load.is_served_by(second)
        cluster.load.wait_until(lambda: failovers(cluster), "a failover")
    cluster.load.is_served_by(first, second)
    with cluster.network.partition(second.machine):
        cluster.awaits_entries(first)
        cluster.load.is_served_by(first)
    cluster.awaits_entries(first, second)
    cluster.load.is_served_by(first, second)


def test_all_are_cut_off_from_etcd(cluster):
    engines = pair_under_load(cluster)
    processes = [cluster.frontend, *engines]
    late_host = cluster.network.add("late")
    with cluster.network.partition(cluster.store):
        late = cluster.engine(late_host)
        cluster.awaits_entries()
        cluster.load.wait_until(lambda: all(OUTAGE in each.output() for each in processes), OUTAGE)
        cluster.load.is_served_by(*engines)
    cluster.awaits_entries(*engines, late)
    cluster.load.is_served_by(*engines, late)
    assert "has left" not in cluster.frontend.output()


def test_etcd_restarts_with_its_data_and_then_without(cluster):
    engines = pair_under_load(cluster)
    for loses_data in (False, True):
        told = cluster.frontend.output().count(OUTAGE)
        cluster.etcd.kill()
        cluster.load.wait_until(lambda n=told: cluster.frontend.output().count(OUTAGE) > n, OUTAGE)
        cluster.load.is_served_by(*engines)
        if loses_data:
            cluster.etcd.wipe()
        cluster.etcd.start()
        cluster.awaits_entries(*engines)
        cluster.load.wait_until(
            lambda n=told: cluster.frontend.output().count("answers again") > n, "the frontend"
        )
    cluster.load.is_served_by(*engines, cluster.engine())
    assert "has left" not in cluster.frontend.output()


def test_an_engine_whose_host_is_frozen_outlives_its_lease(cluster):
    engine = cluster.engine(cluster.front)
    cluster.start_frontend("--fabric=shm")
    cluster.start_load(engine)
    with frozen(engine.host):
        cluster.awaits_entries()
        # A frontend that knows of this pool has read a list without the engine.
        pool = cluster.pool()
        cluster.load.wait_until(
            lambda: Figures(cluster.frontend)["node_up", pool] is not None, "news of the pool"
        )
        cluster.load.is_served_by(engine)
    cluster.load.wait_until(lambda: len(cluster.etcd.entries()) == 2, "it to register again")
    cluster.load.is_served_by(engine)
    assert "has left" not in cluster.frontend.output()
