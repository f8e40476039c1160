import errno
import socket
import threading

import pytest

from hostless.errors import HostlessError
from hostless.frontends import listening
from hostless.frontends import server as server_module
from hostless.frontends.server import bind

streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def begin(server, **fields):
    return server.send("POST", "/v1/completions", {"prompt": "Hi", **fields})


@streamed_or_not
@pytest.mark.parametrize("so_far", ["", "abc"], ids=["before a token", "in decode"])
def test_a_client_that_leaves_is_cancelled(server, eventually, caplog, stream, so_far):
    server.say(so_far)
    connection = begin(server, stream=stream)
    eventually(lambda: server.fleet.open)
    connection.close()
    eventually(lambda: not server.fleet.open)
    assert not caplog.records


def test_a_client_that_leaves_within_its_body_costs_nothing(server, caplog):
    server.send("POST", "/v1/completions", b"{", {"Content-Length": "10"}).close()
    assert server.complete().status == 200
    assert len(server.fleet.requests) == 1
    assert not caplog.records


def test_a_client_that_never_reads_is_dropped_and_one_that_waits_is_not(
    start_server, describe_engine, eventually, monkeypatch, caplog
):
    monkeypatch.setattr(server_module, "UNREAD_SECONDS", 0.2)
    server = start_server(describe_engine(max_model_len=99_999, kv_cache_tokens=99_999))
    gate = threading.Event()
    server.say("a", gate, "b</s>")
    waiting = begin(server, stream=True)
    eventually(lambda: server.fleet.open)
    server.fleet.script = [1] * 50_000
    deaf = begin(server, stream=True, logprobs=20, max_tokens=90_000)
    eventually(lambda: len(server.fleet.requests) == 2 and len(server.fleet.open) == 1)
    assert caplog.messages == ["Dropped a client that read nothing for 0.2 s."]
    gate.set()
    assert server.answer(waiting).texts == ["a", "b"]
    deaf.close()


@streamed_or_not
def test_stopping_refuses_new_requests_and_lets_running_ones_end(start_server, eventually, stream):
    server, gate = start_server(shutdown_timeout=600), threading.Event()
    server.say("a", gate, "b</s>")
    running = begin(server, stream=stream)
    eventually(lambda: server.fleet.open)
    server.stop()
    eventually(lambda: server.request("GET", "/health").status == 503)
    server.chat().error(503)
    gate.set()
    answer = server.answer(running)
    assert (answer.choices[-1] if stream else answer.choice)["finish_reason"] == "stop"
    eventually(lambda: not server.thread.is_alive())
    (again,) = bind("127.0.0.1", server.port)
    again.close()


@pytest.mark.parametrize(("how", "timeout"), [("stop", 0.05), ("cancel", 600)])
def test_requests_that_outlast_the_server_end_in_an_error(start_server, eventually, how, timeout):
    server = start_server(shutdown_timeout=timeout)
    server.say("a")
    plain, streamed = begin(server), begin(server, stream=True)
    eventually(lambda: len(server.fleet.open) == 2)
    assert streamed.sock.recv(1, socket.MSG_PEEK)
    getattr(server, how)()
    server.answer(plain).error(503)
    *chunks, last = server.answer(streamed).events
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None]
    assert "shutting down" in last["error"]["message"]
    eventually(lambda: not server.thread.is_alive())


def test_a_port_is_busy_as_soon_as_it_is_bound():
    sockets = bind("localhost", 0)
    (port,) = {listener.getsockname()[1] for listener in sockets}
    with pytest.raises(HostlessError, match=f"Port {port} .* in use.*--port"):
        bind("127.0.0.1", port)
    for listener in sockets:
        listener.close()


def test_a_port_can_be_bound_again_while_old_connections_linger():
    (first,) = bind("127.0.0.1", 0)
    address = first.getsockname()
    with socket.create_connection(address):
        first.accept()[0].close()
        first.close()
        (second,) = bind(*address)
        with second:
            assert second.getsockname() == address


@pytest.mark.parametrize(
    ("host", "port", "flag"),
    [("a..b", 0, "--host"), ("127.0.0.1", 65536, "--port"), ("127.0.0.1", -1, "--port")],
)
def test_an_impossible_host_or_port_names_its_flag(host, port, flag):
    with pytest.raises(HostlessError, match=flag):
        bind(host, port)


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.EACCES, "1024 or above"), (errno.EADDRNOTAVAIL, "--host")]
)
def test_an_address_that_the_system_refuses_comes_with_a_remedy(monkeypatch, code, remedy):
    def refuse(*_):
        raise OSError(code, "refused")

    monkeypatch.setattr(listening, "_listen", refuse)
    with pytest.raises(HostlessError, match=remedy):
        bind("127.0.0.1", 80)


@pytest.mark.parametrize("sent", [b"", b"POST /v1/completions HTTP/1.1\r\nHost: a"])
def test_a_connection_whose_first_request_never_comes_is_closed(start_server, monkeypatch, sent):
    monkeypatch.setattr(server_module, "IDLE_CONNECTION_SECONDS", 0.1)
    with start_server().connect() as connection:
        connection.sendall(sent)
        assert connection.recv(1) == b""
