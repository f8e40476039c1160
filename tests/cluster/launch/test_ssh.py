import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostless.cluster.launch.ssh import quote
from support import launches
from support.launches import Launcher, engine, etcd, fetch, frontend, toml
from support.sshd import make_key, ssh_machines

ADDRESSES = {"m1": "127.0.0.2", "m2": "127.0.0.3"}
HOSTILE = "a b'c\"d;echo RAN;$(echo RAN)`echo RAN`!!\\'*{x,y}#é"


@pytest.fixture
def ssh(tmp_path, tiny_model):
    with (
        ssh_machines(tmp_path / "ssh", *ADDRESSES) as (config, servers),
        Launcher(tmp_path, "ssh") as launcher,
    ):

        def write(*tables, config=config, **top):
            """A frontend and an engine on m1, and an engine on m2."""
            machines = [(f"[machine.{m}]", {"address": at}) for m, at in ADDRESSES.items()]
            roles = [etcd(), frontend(host="m1"), engine(hosts=["m1", "m2"])]
            tables = [*roles, *machines, ("[ssh]", {"config": config}), *tables]
            launcher.write(toml(*tables, **{"model": tiny_model} | top))

        yield SimpleNamespace(launcher=launcher, write=write, config=config, **servers)


@pytest.mark.slow
def test_two_machines_come_up_answer_and_go_down(ssh):
    ssh.write()
    launches.check_life_cycle(ssh.launcher)
    assert any("ssh" in words for words in ssh.launcher.seen.values())
    for server, role in [(ssh.m1, "engine-0"), (ssh.m2, "engine-1")]:
        assert "Accepted publickey" in server.log()
        assert [path.stem for path in server.folder.rglob("engine-*.log")] == [role]


@pytest.mark.slow
def test_a_machine_that_is_away_is_named_and_stays_in_the_record(ssh):
    ssh.write()
    cluster = ssh.launcher
    cluster.up()
    far_keeper = cluster.keeper_of("engine-1")
    with ssh.m2.away():
        status, roles = cluster.status()
        assert (status, roles["engine-0"].state) == (1, "ready")
        assert roles["engine-1"].state == "unreachable"
        logs = cluster.run("logs")
        assert (logs.returncode, "Serving at" in logs.stdout) == (1, True)
        assert "Cannot reach m2" in logs.stderr

        down = cluster.run("down")
        assert down.returncode == 1
        assert "Roles may still run on m2;" in down.stderr
        assert "may still run" in cluster.launch().stderr
    assert far_keeper.is_running()
    with ssh.m1.away():  # which has been stopped, and so is not needed
        cluster.file.unlink()
        launches.check_down(cluster)


@pytest.mark.slow
def test_hostile_text_in_values_stays_text(ssh, tiny_model, tmp_path):
    folder = tmp_path / HOSTILE
    shutil.copytree(tiny_model, folder / "model")
    (folder / "hostless").symlink_to(Path(sys.executable).with_name("hostless"))
    shutil.copy(ssh.config, folder / "config")
    ssh.write(
        ("[env]", {"TEXT": HOSTILE}),
        config=folder / "config",
        model=folder / "model",
        hostless=folder / "hostless",
    )
    cluster = ssh.launcher
    (url,) = cluster.up()
    assert [model["id"] for model in fetch(f"{url}/v1/models")["data"]] == [f"{folder}/model"]
    (far_engine,) = cluster.keeper_of("engine-1").children()
    assert far_engine.environ()["TEXT"] == HOSTILE

    with ssh.m2.away():
        assert "Forgot m2" in cluster.run("down", "--forget").stderr
    assert cluster.status() == (3, {})


@pytest.mark.slow
def test_a_changed_host_key_is_not_trusted_and_nothing_starts_anywhere(ssh, tmp_path):
    known = ssh.config.with_name("known_hosts")
    known.write_text(f"m1 {ssh.m1.host_key}m2 {make_key(tmp_path / 'other_key')}")
    ssh.write()
    result = ssh.launcher.launch()
    assert result.returncode == 1
    assert "Cannot reach m2" in result.stderr
    assert "Host key verification failed" in result.stderr
    assert "Accepted" not in ssh.m2.log()
    assert "Starting" not in result.stderr
    assert ssh.launcher.status() == (3, {})


def test_a_config_path_that_ssh_would_give_to_a_shell_is_refused(ssh, tmp_path):
    config = tmp_path / "config;true"
    config.write_text(f"Host m2\nProxyJump m1\n{ssh.config.read_text()}")
    ssh.write(config=config)
    assert (
        "would let a shell interpret" in ssh.launcher.run("launch", "--via=ssh", "--dry-run").stderr
    )


def test_a_dry_run_prints_commands_that_work_and_makes_nothing(ssh, tmp_path):
    ssh.write(("[env]", {"HF_TOKEN": "hf_never_shown"}))
    before = set(tmp_path.rglob("*"))
    printed = ssh.launcher.run("launch", "--via", "ssh", "--dry-run").stdout
    assert set(tmp_path.rglob("*")) == before
    assert "Accepted" not in ssh.m1.log()
    assert "hf_never_shown" not in printed
    assert "engine-1: HF_TOKEN=... hostless engine --listen=127.0.0.3:" in printed

    first, second = [line for line in printed.splitlines() if line and line[0] != "#"]
    assert [shlex.split(line)[-2] for line in (first, second)] == ["m1", "m2"]
    said = subprocess.run(shlex.split(second), input=b"", capture_output=True).stdout
    assert b'"hello"' in said


@pytest.mark.parametrize("word", [HOSTILE, "", "~", "A=b", "-n", "\\", "'", "a\\'; echo b"])
def test_a_quoted_word_reaches_the_command_whole(word, tmp_path):
    for shell in filter(None, map(shutil.which, ["sh", "bash", "zsh", "tcsh", "fish"])):
        line = f"printf '<%s>' {quote(word)}"
        printed = subprocess.check_output([shell, "-c", line], cwd=tmp_path, text=True)
        assert printed == f"<{word}>"
