import json
import signal
import socket

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support import launches
from support.certificates import Authority
from support.launches import Launcher, engine, etcd, frontend, pool, toml
from support.namespaces import Network
from support.processes import free_port, wait_until
from support.terminals import Terminal

pytestmark = pytest.mark.slow


@pytest.fixture
def local(tmp_path):
    with Launcher(tmp_path, "local") as launcher:
        yield launcher


@pytest.fixture
def never_ready(local, tiny_model):
    """Its frontend waits for an etcd that nobody runs."""
    nobody = f"http://127.0.0.1:{free_port()}"
    local.write(toml(frontend(), engine(), model=tiny_model, etcd=nobody))
    return local


def test_prefill_decode_and_a_pool_come_up_answer_and_go_down(local, tiny_model):
    roles = [etcd(), frontend(), engine(role="prefill"), engine(role="decode"), pool()]
    local.write(toml(*roles, model=tiny_model))
    launches.check_life_cycle(local)

    one = local.run("logs", "-n", 1000, "pool-0").stdout
    assert "\nPool ready at" in f"\n{one}"
    assert "Engine ready" not in one
    by_kind = local.run("logs", "engine").stdout.splitlines()
    assert {line.partition(" | ")[0] for line in by_kind} == {"engine-0", "engine-1"}
    assert "did you mean engine-0?" in local.run("logs", "engin-0").stderr


def test_a_crashed_role_restarts_and_a_killed_keeper_is_launched_again(local, tiny_model):
    local.write(toml(etcd(), frontend(), engine(), model=tiny_model))
    (url,) = local.up()
    follower = local.start("logs", "--follow", "engine-0")
    try:
        wait_until(lambda: "Engine ready" in follower.output(), "the log so far")
        launches.check_crashed_role_restarts(local, "engine-0", url)
        wait_until(lambda: follower.output().count("\nEngine ready") == 2, "the new lines")
        follower.process.send_signal(signal.SIGINT)
        assert follower.finish() == 130
    finally:
        follower.__exit__()

    local.processes()
    local.keeper_of("engine-0").kill()
    wait_until(lambda: not local.processes(), "the roles to end with their keeper")
    status, roles = local.status()
    assert (status, roles["engine-0"].state) == (3, "lost")
    local.write(toml(etcd(), frontend(), engine(), model=tiny_model))
    local.complete(*local.up())
    launches.check_down(local)


def test_a_file_of_the_same_name_adds_an_engine_and_the_first_is_drained(local, tiny_model):
    local.write(toml(etcd(), frontend(), engine(), model=tiny_model))
    (url,) = local.up()
    same_user = {"XDG_STATE_HOME": f"{local.folder}/state"}
    with Launcher(local.folder / "more", "local", env=same_user) as more:
        more.write(toml(engine(), model=tiny_model, etcd=local.status()[1]["etcd-0"].address))
        assert more.up() == []
        joined = more.status()[1]["engine-0"].address
        wait_until(lambda: joined in local.run("logs", "frontend-0").stdout, "it to join")

        assert "Only an engine" in local.run("drain", "frontend-0").stderr
        assert local.run("drain", "engine-0").returncode == 0
        wait_until(lambda: local.status()[1]["engine-0"].state == "drained")
        local.complete(url)

        launches.check_down(local)
        assert more.status()[1]["engine-0"].state == "ready"
        launches.check_down(more)


def test_a_role_that_fails_has_its_log_shown_and_the_rest_undone(local, tiny_model, tmp_path):
    broken = write_tiny_model(tmp_path / "broken")
    config = json.loads((broken / "config.json").read_text())
    (broken / "config.json").write_text(json.dumps(config | {"model_type": "unheard_of"}))
    local.write(toml(etcd(), frontend(), engine(), engine(model=broken), model=tiny_model))
    launches.check_failed_launch(local, "engine-1", "unheard_of")


def test_no_url_is_printed_unless_a_request_is_answered(local, tiny_model):
    too_short = engine(**{"max-model-len": 1})
    local.write(toml(etcd(), frontend(), too_short, model=tiny_model))
    result = local.launch()
    assert (result.returncode, result.stdout) == (1, "")
    assert "hostless: engine-0 failed a request" in result.stderr
    assert "  | Engine ready at" in result.stderr
    launches.check_nothing_is_left(local)


def test_engines_of_one_name_that_differ_fail_the_launch(local, tiny_model):
    other_weights = engine(**{"load-format": "dummy"})
    local.write(toml(etcd(), frontend(), engine(), other_weights, model=tiny_model))
    result = local.launch()
    assert (result.returncode, result.stdout) == (1, "")
    assert "engine-1 and engine-0 both serve" in result.stderr
    assert "differ in weights" in result.stderr
    launches.check_nothing_is_left(local)


def test_a_frontend_with_tls_and_keys_is_sent_a_request_too(local, tiny_model, tmp_path):
    cert, key = Authority(tmp_path).issue("server")
    (tmp_path / "keys").write_text("# the first is used\n\nfrom-the-file-0123456789  # ours\n")
    tls = frontend(**{"ssl-certfile": cert, "ssl-keyfile": key, "api-key-file": "keys"})
    keyed = frontend(**{"api-key": "from-the-cluster-file-0123"})
    local.write(toml(etcd(), tls, keyed, engine(), model=tiny_model))
    result = local.launch()
    assert [url.partition(":")[0] for url in result.stdout.split()] == ["https", "http"]
    assert "frontend-0 answered" in result.stderr
    assert "frontend-1 answered" in result.stderr
    kept = [path.read_text() for path in tmp_path.rglob("*.json")]
    assert "from-the-cluster-file" not in str([kept, local.seen.values()])


def test_every_failed_check_is_reported_and_nothing_starts(local, tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [taken.getsockname()[1] for taken in (a, b)]
        local.write(toml(etcd(), frontend(port=ports[0]), engine(port=ports[1]), model=tiny_model))
        result = local.launch()
    assert result.returncode == 1
    assert all(str(port) in result.stderr for port in ports)
    assert "Starting" not in result.stderr
    launches.check_nothing_is_left(local)


def test_a_terminal_shows_what_is_awaited_and_ctrl_c_undoes_the_launch(never_ready, monkeypatch):
    for name, value in never_ready.env.items():
        monkeypatch.setenv(name, value)
    with Terminal("launch", never_ready.file) as terminal:
        terminal.expect("] Waiting for engine-0")
        assert never_ready.processes()
        terminal.type("\x03")
        assert terminal.finish() == 130
        assert terminal.output.endswith("\r\x1b[K")
    launches.check_nothing_is_left(never_ready)


def test_a_terminated_launch_shows_the_log_of_what_was_starting(never_ready):
    launch = never_ready.start("launch")
    try:
        wait_until(lambda: "engine-0 is ready" in launch.output(), "the engine")
        assert never_ready.status()[0] == 1
        assert "is at work on" in never_ready.run("down").stderr
        assert never_ready.processes()
        launch.process.terminate()
        launch.process.terminate()  # as `timeout` and `sudo` do
        assert launch.finish() == 130
        assert "The log of frontend-0 on localhost ends:" in launch.output()
        assert "not fully undone" not in launch.output()
    finally:
        launch.__exit__()
    launches.check_nothing_is_left(never_ready)
    assert never_ready.run("down").stdout == "The cluster was not up.\n"


def test_a_launch_that_takes_too_long_is_undone(never_ready):
    result = never_ready.launch("--timeout", "1")
    assert result.returncode == 1
    assert "Not ready after 1 s" in result.stderr
    assert "frontend-0" in result.stderr.splitlines()[-1]
    launches.check_nothing_is_left(never_ready)


def test_a_state_folder_that_cannot_be_written_starts_nothing(tmp_path, tiny_model):
    with Launcher(tmp_path, "local", env={"XDG_STATE_HOME": f"{tmp_path}/cluster.toml"}) as local:
        local.write(toml(etcd(), frontend(), engine(), model=tiny_model))
        assert "set XDG_STATE_HOME" in local.launch().stderr
        assert not local.seen


@pytest.fixture
def on_a_host(tmp_path):
    """Its etcd is not on loopback, and no name server is within its reach."""
    with Network() as network:
        host = network.add("gpu1")
        with Launcher(tmp_path, "local", launcher=host.launcher, client=host.as_client) as launcher:
            yield launcher, host


def test_a_proxy_for_downloads_keeps_nobody_out_of_etcd(on_a_host, tiny_model):
    launcher, host = on_a_host
    machine = "[machine.localhost]", {"address": host.address}
    proxies = "[env]", dict.fromkeys(["https_proxy", "HTTP_PROXY"], "http://127.0.0.1:3128")
    launcher.write(toml(etcd(), frontend(), engine(), machine, proxies, model=tiny_model))
    assert host.address in launcher.launch("--timeout", "60").stdout
    launches.check_down(launcher)


def test_nothing_starts_if_the_name_of_etcds_host_does_not_resolve(on_a_host, tiny_model):
    launcher, _ = on_a_host
    launcher.write(toml(frontend(), engine(), model=tiny_model, etcd="http://ssh-alias:5379"))
    result = launcher.launch("--timeout", "1")
    assert "The host of etcd at http://ssh-alias:5379 is unknown" in result.stderr
    assert "Starting" not in result.stderr
