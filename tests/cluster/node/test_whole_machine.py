"""One machine with every kind of role. The tests share it, and the last one stops it."""

import json
import os
import urllib.request

import psutil
import pytest

from hostless.cluster.node.caller import NodeError
from hostless.cluster.node.frontend_probe import probe_frontend
from hostless.cluster.node.messages import (
    Assignment,
    Check,
    Confirm,
    Drain,
    Phase,
    Probe,
    State,
    Status,
    Stop,
    Stopped,
)
from hostless.cluster.node.probe import probe
from hostless.nic.cluster_key import ClusterKey
from support.keepers import SECRET, Machine, etcd, frontend, listener, local_address, pool
from support.namespaces import need_program
from support.processes import wait_until

pytestmark = pytest.mark.slow
API_KEY = "an-api-key-of-the-tests"


@pytest.fixture(scope="module")
def machine(tmp_path_factory, tiny_model):
    need_program("etcd", "etcd-server")
    home = tmp_path_factory.mktemp("state") / ("longer than a socket's path may be " * 4)
    members = etcd()
    url = f"--etcd=http://{members.address}"
    flags = (url, "--device=cpu", "--served-model-name=tiny", "--kv-cache-tokens=1024")
    duties = (
        members,
        pool("pool-0", url),
        listener("engine-0", *flags, "--role=prefill", "--", tiny_model.name),
        listener("engine-1", *flags, "--role=decode", "--", tiny_model.name),
        frontend(url, "--fabric=tcp", env={"HOSTLESS_API_KEY": API_KEY}),
    )
    with Machine(home, env={"ETCD_NAME": "clashes with a flag"}) as machine:
        machine.duties = {duty.name: duty for duty in duties}
        machine.started = machine.start(*duties, folder=str(tiny_model.parent))
        yield machine


def test_all_roles_get_ready_and_serve(machine):
    assert machine.started.ready
    assert machine.ask(Confirm("first")).phase is Phase.UP
    address = machine.duties["frontend-0"].address
    assert machine.started.roles[-1].detail == f"Serving at http://{address}"
    body = json.dumps({"model": "tiny", "prompt": "Hi", "max_tokens": 3, "ignore_eos": True})
    headers = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{address}/v1/completions", body.encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert json.load(reply)["usage"]["completion_tokens"] == 3


def test_a_probe_generates_on_the_frontends_fabric_and_tells_a_pool_from_an_engine(machine):
    targets = tuple(machine.duties[name].address for name in ("engine-0", "engine-1", "pool-0"))
    *engines, no_engine, healthy = machine.replies(Probe(targets, ("frontend-0",)))
    outcomes = [(each.target, each.error, each.model, each.fabric, each.tokens) for each in engines]
    assert outcomes == [(target, None, "tiny", "tcp", 4) for target in targets[:2]]
    assert "pool" in no_engine.error
    assert (healthy.target, healthy.error) == ("frontend-0", None)


def test_a_node_that_answers_fails_its_probe_unless_etcd_lists_it(machine, monkeypatch):
    engine, its_pool = (machine.duties[name].address for name in ("engine-0", "pool-0"))
    request = Probe((engine,), pools=(its_pool,))
    assert [each.error for each in machine.replies(request)] == [None, None]

    def errors(url):
        return [each.error for each in probe(request, [pool("pool-1", url)], ClusterKey(SECRET))]

    monkeypatch.setattr("hostless.cluster.node.registered.REGISTER_SECONDS", 0.1)
    assert ["cannot be read" in each for each in errors(f"--etcd={local_address()}")] == [True] * 2
    monkeypatch.setattr("hostless.cluster.node.registered.REGISTER_SECONDS", 1)
    other_cluster = f"--etcd=http://{machine.duties['etcd'].address}/other"
    wait_until(lambda: ["not registered" in each for each in errors(other_cluster)] == [True] * 2)


def test_a_frontend_fails_its_probe_until_it_serves_every_model(machine, monkeypatch):
    monkeypatch.setattr("hostless.cluster.node.frontend_probe.MODELS_SECONDS", 0.1)
    duty = machine.duties["frontend-0"]
    assert probe_frontend(duty, ["tiny"]).tokens == 1
    assert "does not serve 'other'" in probe_frontend(duty, ["tiny", "other"]).error


def test_cpu_engines_have_cores_of_their_own(machine):
    engines = [role for role in machine.started.roles if role.kind == "engine"]
    if not engines[0].pairing:
        pytest.skip("This needs two cores.")
    first, second = (os.sched_getaffinity(role.pid) for role in engines)
    assert not first & second
    assert any(line.endswith(f"has {engines[0].pairing}") for line in machine.log("engine-0"))


def test_secrets_are_only_in_the_environment_of_those_that_need_them(machine):
    for role in machine.started.roles:
        env = psutil.Process(role.pid).environ()
        assert (SECRET in env.values()) == (role.kind != "etcd")
        assert (API_KEY in env.values()) == (role.kind == "frontend")
    shown = [" ".join(process.cmdline()).encode() for process in machine.processes()]
    files = [*machine.folder.glob("logs/*"), machine.folder / "keeper.json"]
    for text in shown + [path.read_bytes() for path in files]:
        assert SECRET.encode() not in text
        assert API_KEY.encode() not in text
    assert machine.folder.stat().st_mode & 0o077 == 0


def test_another_launch_neither_replaces_nor_stops_it(machine):
    with pytest.raises(NodeError, match=r"n1: The cluster trial is \w+ here already"):
        machine.ask(Check(Assignment("second", (pool(),))))
    with pytest.raises(NodeError, match="here already"):
        machine.start(pool(), launch_id="second")
    assert machine.ask(Stop("second")) == Stopped(was_up=False)
    with pytest.raises(NodeError, match="not running"):
        machine.ask(Confirm("second"))


def test_a_killed_engine_comes_back_and_a_drained_one_stays_down(machine):
    host = psutil.Process(machine.role("engine-1").pid)
    host.kill()
    machine.replies(Drain("engine-0", 60))
    wait_until(lambda: (role := machine.role("engine-1")).restarts and role.state is State.READY)
    drained = machine.role("engine-0")
    assert (drained.state, drained.pid, drained.restarts) == (State.DRAINED, None, 0)
    with pytest.raises(NodeError, match="engine-0 is drained"):
        machine.ask(Drain("engine-0", 60))


def test_stop_goes_in_order_and_leaves_only_logs(machine):
    assert machine.remains() == {"etcd", "keeper.json", "keeper.socket"}
    assert machine.ask(Stop("first")) == Stopped(was_up=True)
    assert not machine.processes()
    assert not machine.remains()
    assert machine.ask(Status()).phase is Phase.DOWN
    log = machine.log("keeper")
    stopped = [line.split()[2] for line in log if line.endswith("is stopped")]
    assert stopped == ["frontend-0", "engine-1", "pool-0", "etcd"]
    early = log[: next(place for place, line in enumerate(log) if line.endswith("etcd is ready"))]
    assert [line.split()[2] for line in early if " runs " in line] == ["etcd"]
