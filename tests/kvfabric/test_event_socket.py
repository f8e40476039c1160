"""The ADDRESS of `--kv-events`, as people type it."""

import socket

import pytest
import zmq

from hostless.errors import HostlessError
from hostless.kvfabric import event_socket
from hostless.kvfabric.event_socket import attach
from support.links import PATIENCE
from support.processes import free_port, wait_until


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@pytest.fixture
def publisher(context):
    with context.socket(zmq.PUB) as made:
        made.linger = 0
        yield made


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        ("tcp://*:{}", "0.0.0.0"),
        ("*:{}", "0.0.0.0"),
        ("0.0.0.0:{}", "0.0.0.0"),
        (" tcp://localhost:{}/ ", "127.0.0.1"),
        ("127.0.0.1:{}", "127.0.0.1"),
        ("{}", "127.0.0.1"),
    ],
)
def test_an_address_of_this_machine_is_bound(publisher, typed, host):
    port = free_port()
    assert attach(publisher, typed.format(port)) == f"on tcp://{host}:{port}"
    socket.create_connection(("127.0.0.1", port), PATIENCE).close()


def test_another_machines_address_is_connected_to(context, publisher, monkeypatch):
    monkeypatch.setattr(event_socket, "_is_of_this_machine", lambda _: False)
    with context.socket(zmq.SUB) as router:
        router.subscribe(b"")
        address = f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
        assert attach(publisher, address) == f"to the subscriber at {address}"
        wait_until(lambda: publisher.send(b"stored") or router.poll(0))


@pytest.mark.parametrize("typed", ["", "ipc://", "tcp://*", "host", "http://a:1", "*:70000"])
def test_what_is_no_address_is_refused(publisher, typed):
    with pytest.raises(HostlessError, match=r"give tcp://\*:PORT, HOST:PORT or ipc://PATH"):
        attach(publisher, typed)


def test_a_port_in_use_is_named(publisher):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(HostlessError, match=f"{address} .Address already in use"):
            attach(publisher, address)


def test_a_path_is_taken_only_from_a_dead_socket(publisher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("kept")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("events")
        other.listen()
        for path, cause in [("notes", "in use"), ("events", "in use"), ("no/x", "No such file")]:
            with pytest.raises(HostlessError, match=cause):
                attach(publisher, f"ipc://{path}")
    assert (tmp_path / "notes").read_text() == "kept"
    assert attach(publisher, "ipc://events") == "on ipc://events"
