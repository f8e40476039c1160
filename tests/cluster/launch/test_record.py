import os

import pytest

from hostless.cluster.launch.record import Record, RecordedMachine, RecordFile
from hostless.errors import HostlessError
from support.processes import run_hostless


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


def recorded(file, **fields):
    store = RecordFile(file)
    usual = {"cluster": "c", "launch_id": "1", "via": "local", "memo": {}, "stop_seconds": 1}
    with store.locked():
        store.save(record := Record(file=store.real_path, **usual | fields))
    return record


def test_any_path_to_the_file_finds_the_record(tmp_path):
    file = tmp_path / os.fsdecode(b"not-utf-8-\xff.toml")
    record = recorded(file)
    (tmp_path / "link.toml").symlink_to(file)
    for path in (file.relative_to(tmp_path), tmp_path / "state/../link.toml"):
        assert RecordFile(path).require() == record


@pytest.mark.parametrize("command", ["status", "logs", "down"])
def test_a_mistyped_path_is_not_taken_for_a_cluster_that_is_down(tmp_path, command):
    recorded(tmp_path / "cluster.toml")
    recorded(tmp_path / "earlier.toml", down=True)
    result = run_hostless(command, "clutser.toml")
    assert result.returncode == 1
    assert result.stderr.endswith(f"such as {tmp_path}/cluster.toml.\n")


def test_a_file_that_was_never_launched_is_down(tmp_path):
    (tmp_path / "cluster.toml").touch()
    assert run_hostless("status", "cluster.toml").returncode == 3
    assert run_hostless("down", "cluster.toml").returncode == 0
    assert not (tmp_path / "state").exists()


def test_a_local_cluster_is_not_called_down_from_another_machine_with_the_same_home(tmp_path):
    machines = [RecordedMachine("localhost", None, [], may_run=True)]
    recorded(tmp_path / "cluster.toml", memo={"host": "elsewhere"}, machines=machines)
    result = run_hostless("down", "cluster.toml")
    assert result.returncode == 1
    assert "launched locally on elsewhere" in result.stderr


def test_a_damaged_record_says_what_to_delete(tmp_path):
    recorded(tmp_path / "cluster.toml")
    store = RecordFile(tmp_path / "cluster.toml")
    store.path.write_text("{")
    with pytest.raises(HostlessError, match=f"delete {store.path}"):
        store.load()
