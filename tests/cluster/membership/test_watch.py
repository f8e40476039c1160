"""What a frontend hears of the nodes that register, through a real etcd."""

import json
import logging
import threading
import time
from contextlib import ExitStack

import pytest

from hostless.cluster.membership import connection, watch
from hostless.cluster.membership.connection import Connection
from hostless.nic.cluster_key import ClusterKey
from support.etcd import Etcd
from support.members import Watching, node, registered, said
from support.processes import PATIENCE, free_port, frozen, wait_until

PREFIX = "/hostless/default/nodes/"


@pytest.fixture(autouse=True)
def _only_the_watch_tells_of_changes(monkeypatch, caplog):
    monkeypatch.setattr(watch, "QUIET_SECONDS", 2 * PATIENCE)
    caplog.set_level(logging.INFO, "hostless")


def test_nodes_come_and_go(etcd):
    with registered(etcd.url, node(1)) as early, Watching(etcd.url) as frontend:
        frontend.sees(early)
        with registered(etcd.url, node(2, "pool")) as late:
            frontend.sees(early, late)
        frontend.sees(early)
    assert etcd.entries() == {}


def test_clusters_share_one_etcd(etcd, caplog):
    with ExitStack() as stack:
        for port, name in enumerate(["", "a", "ab", "a/nodes"], 1):
            stack.enter_context(registered(f"{etcd.url}/{name}", node(port)))
        wait_until(lambda: len(etcd.entries()) == 4)
        with Watching(f"{etcd.url}/a") as frontend:
            frontend.sees(node(2))
    assert not said(caplog, "Ignoring")


def test_a_bad_entry_is_logged_once_and_ignored(etcd, caplog):
    stranger = registered(etcd.url, node(2), key=ClusterKey("the key of another cluster"))
    with registered(etcd.url, node(1)) as good, stranger:
        wait_until(lambda: len(etcd.entries()) == 2)
        signed = etcd.entries()[f"{PREFIX}127.0.0.1:1"]
        bad = {
            "empty": b"",
            "bytes\nERROR forged": b"\xff\x00",
            "deep": b'{"more":' + b"[" * 100_000,
            "copied": signed,
            "127.0.0.1:3": signed.replace(b":1", b":3"),
            "accent": json.dumps(json.loads(signed) | {"signature": "é"}),
        }
        for name, value in bad.items():
            etcd.put(PREFIX + name, value)
        with Watching(etcd.url) as frontend:
            frontend.sees(good)
            with registered(etcd.url, node(4)) as later:
                frontend.sees(good, later)
    assert len(said(caplog, "Ignoring")) == len(bad) + 1
    assert len(said(caplog, "HOSTLESS_CLUSTER_KEY")) == 4
    assert not said(caplog, "\n")


def test_a_flood_of_entries_is_no_flood_in_the_log(etcd, caplog):
    for number in range(30):
        etcd.put(f"{PREFIX}{number}", "junk")
    with Watching(etcd.url) as frontend:
        frontend.sees()
    assert said(caplog, "Ignoring")[watch.MOST_WARNINGS :] == ["Ignoring 20 more entries in etcd"]


def test_an_entry_of_the_first_release_is_read_even_with_more_fields(etcd):
    signature = "3701e82fbd1e2abc28639a5ea6693d46c58dc8b1233a8a7d1faf21ae76b60863"
    entry = {"kind": "pool", "address": "[::1]:7", "zone": "b", "signature": signature}
    etcd.put(f"{PREFIX}[::1]:7", json.dumps(entry))
    with Watching(etcd.url) as frontend:
        wait_until(lambda: frontend.lists)
    assert frontend.lists == [{(("::1", 7), "pool")}]


def test_a_change_that_is_compacted_before_the_watch_begins_is_not_lost(etcd, monkeypatch):
    listed, compacted, call = threading.Event(), threading.Event(), Connection.call

    def call_and_linger(self, work):
        result = call(self, work)
        if not listed.is_set():
            listed.set()
            compacted.wait(PATIENCE)
        return result

    monkeypatch.setattr(Connection, "call", call_and_linger)
    with Watching(etcd.url) as frontend:
        assert listed.wait(PATIENCE)
        with registered(etcd.url, node(1)) as engine:
            wait_until(etcd.entries)
            etcd.put("other", "key")
            etcd.call(
                "kv/compaction", revision=etcd.call("maintenance/status")["header"]["revision"]
            )
            compacted.set()
            frontend.sees(engine)


@pytest.mark.slow
def test_etcd_may_start_last_and_lose_its_data(caplog):
    etcd = Etcd()
    lost, found = f"{etcd.url}: it does not answer", f"{etcd.url} answers again"
    with registered(etcd.url, node(1), lease=1) as engine, Watching(etcd.url) as frontend:
        wait_until(lambda: len(said(caplog, lost)) == 2)
        time.sleep(2 * connection.RETRY_SECONDS)  # for more tries, which must be silent
        assert not frontend.lists
        with etcd:
            frontend.sees(engine)
            for number in range(20):  # so that the new etcd's revisions are all in the past
                etcd.put("other", str(number))
            etcd.kill()
            wait_until(lambda: len(said(caplog, lost)) == 4)
            assert frontend.lists[-1] == {engine}
            etcd.wipe()
            etcd.start()
            with registered(etcd.url, node(2)) as second:
                frontend.sees(engine, second)
            wait_until(lambda: len(said(caplog, found)) == 4)
            assert len(said(caplog, lost)) == 4
    assert said(caplog, "Registered again")


@pytest.mark.slow
def test_a_silent_endpoint_is_left_for_another(etcd, monkeypatch):
    monkeypatch.setattr(watch, "QUIET_SECONDS", 0.3)
    monkeypatch.setattr(connection, "CALL_SECONDS", 0.5)
    with (
        Etcd() as other,
        registered(other.url, node(1)) as engine,
        Watching(f"127.0.0.1:{free_port()},{etcd.url},{other.url}") as frontend,
    ):
        wait_until(lambda: frontend.lists)
        with frozen(etcd.process):
            frontend.sees(engine)


def test_a_node_puts_back_an_entry_that_was_deleted(etcd):
    with registered(etcd.url, node(1), lease=1):
        (key,) = wait_until(etcd.entries)
        etcd.delete(key)
        wait_until(etcd.entries)


def test_a_node_that_leaves_late_spares_its_successor(etcd):
    with ExitStack() as old:
        old.enter_context(registered(etcd.url, node(1)))
        first = wait_until(etcd.entries)
        with registered(etcd.url, node(1, "pool")):
            second = wait_until(lambda: (now := etcd.entries()) != first and now)
            old.close()
            assert etcd.entries() == second


def test_two_nodes_with_one_address_are_told(etcd, caplog):
    with registered(etcd.url, node(1), lease=1), registered(etcd.url, node(1), lease=1):
        wait_until(lambda: said(caplog, "its own --advertise"))
