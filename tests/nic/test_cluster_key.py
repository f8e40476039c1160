import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostless.errors import HostlessError
from hostless.nic.cluster_key import VARIABLE, ClusterKey

SECRET = "a secret of some length"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / ".config/hostless/cluster.key"


def loaded():
    return ClusterKey.load().environment()[VARIABLE]


def test_the_first_use_makes_a_private_file_that_later_ones_read(file):
    secret = loaded()
    assert len(secret) == 64
    assert loaded() == secret == file.read_text().strip()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_racing_first_uses_agree(file, monkeypatch):
    all_drafted = threading.Barrier(8, timeout=60)
    monkeypatch.setattr(os, "fsync", lambda _: all_drafted.wait())
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: loaded(), range(8)))) == 1
    assert os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize("saved", [SECRET, f"{SECRET}\n", f"\ufeff{SECRET}\r\n"])
def test_a_key_is_the_same_however_it_was_saved(file, monkeypatch, saved):
    loaded()
    file.write_bytes(saved.encode())
    assert loaded() == SECRET
    file.unlink()
    monkeypatch.setenv(VARIABLE, saved)
    assert loaded() == SECRET
    assert not file.exists()


def test_a_file_that_others_can_read_is_refused(file):
    loaded()
    file.chmod(0o640)
    with pytest.raises(HostlessError, match="chmod 600"):
        loaded()


def test_an_empty_file_is_no_key(file):
    loaded()
    file.write_text("\n")
    with pytest.raises(HostlessError, match="delete it"):
        loaded()


def test_without_a_usable_home_the_variable_is_suggested(file):
    file.parents[1].touch()
    with pytest.raises(HostlessError, match=f"set {VARIABLE}"):
        loaded()


def test_a_short_key_gets_a_warning_that_does_not_show_it(monkeypatch, caplog):
    monkeypatch.setenv(VARIABLE, "hunter2")
    loaded()
    assert "guess" in caplog.text
    assert "hunter2" not in caplog.text
