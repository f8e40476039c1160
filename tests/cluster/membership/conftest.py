import os

import pytest

from support.etcd import Etcd


@pytest.fixture(autouse=True)
def _no_settings_of_etcdctl(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ETCDCTL_"):
            monkeypatch.delenv(name)


@pytest.fixture
def etcd():
    with Etcd() as etcd:
        yield etcd
