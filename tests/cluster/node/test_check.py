import socket

import pytest

from hostless.cluster.doctor.findings import Verdict
from hostless.cluster.node.messages import Assignment, Check, Duty, Probe
from hostless.cluster.node.probe import probe
from support import soft_gpu
from support.keepers import Machine, etcd, frontend, listener, local_address, pool
from support.links import KEY


def findings(tmp_path, *duties, **env):
    with Machine(tmp_path / "state") as machine:
        return machine.ask(Check(Assignment("first", duties, env))).findings


def failures(found):
    return {each.check: f"{each.detail}; {each.remedy}" for each in found if is_failure(each)}


def is_failure(finding):
    return finding.status is Verdict.FAILURE


def test_a_fit_machine_passes_and_a_frontend_asks_for_no_gpu(tmp_path):
    found = findings(tmp_path, frontend(), pool())
    assert not failures(found)
    assert {"listen", "cpu", "port"} <= {finding.check for finding in found}
    assert "gpu" not in {finding.check for finding in found}


def test_all_that_is_amiss_is_told_at_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        duties = (
            etcd(),
            Duty("pool-0", "pool", ("pool", "--rdma-device=made_up0"), listens=(address,)),
            listener("engine-0", "--device=cuda", gpu=0),
        )
        told = failures(findings(tmp_path, *duties, PATH=str(tmp_path), CUDA_VISIBLE_DEVICES=""))
    assert f"pool-0 cannot listen at {address} (Address already in use)" in told["listen"]
    assert "apt install etcd-server" in told["etcd"]
    assert "engine-0 wants GPU 0" in told["gpu"]
    assert {"port", "choice"} & told.keys()


@pytest.mark.slow
def test_the_doctor_tries_a_gpu_that_an_engine_will_use(tmp_path):
    engine = listener("engine-0", "--device=cuda", gpu=1)
    found = findings(tmp_path, engine, **soft_gpu.variables(devices=2))
    assert not failures(found)
    assert any("soft GPU" in finding.detail for finding in found)


def test_a_probe_says_which_of_its_targets_do_not_answer(monkeypatch):
    monkeypatch.setattr("hostless.cluster.node.probe.CONNECT_SECONDS", 0.1)
    request = Probe((str(local_address()),), ("frontend-0",))
    engine, server = probe(request, [frontend()], KEY)
    assert "has not answered in 0.1 s" in engine.error
    assert "Connection refused" in server.error
