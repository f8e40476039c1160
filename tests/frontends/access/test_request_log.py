"""Request ids, in headers and in the log."""

import json
import logging
import re

import pytest

from hostless.cli.log_format import Formatter
from hostless.ringbuf.records import End, Final

FORGERY = '\n12:00:00 INFO request id=x\r\x1b[2J\x85\u2028" status=200'


@pytest.fixture
def lines(caplog, eventually):
    caplog.set_level(logging.INFO, "hostless")

    def wait_for(count):
        eventually(lambda: len(caplog.messages) >= count)
        assert len(caplog.messages) == count
        return caplog.messages

    return wait_for


def post(server, headers, **fields):
    return server.request("POST", "/v1/completions", {"prompt": "secret", **fields}, headers)


def test_a_sane_id_comes_back_on_replies_streams_and_errors(start_server):
    server = start_server(api_keys=["key"])
    unknown = {"X-Request-Id": "Root=1-5e/b+c:d_e.f"}
    given = unknown | {"Authorization": "Bearer key"}
    answers = [
        post(server, given),
        post(server, given, stream=True),
        post(server, given, max_tokens=-1),
        post(server, unknown),
        post(server, given | {"Expect": "miracles"}),
        server.request("GET", "/nowhere", None, given),
    ]
    assert [answer.status for answer in answers] == [200, 200, 400, 401, 417, 404]
    assert {answer.headers["X-Request-Id"] for answer in answers} == {given["X-Request-Id"]}


def test_any_other_is_replaced_by_a_new_one(server):
    given = ["", "a b", "a" * 129, '"', b"\xff", "a\tstatus=200"]
    answers = [post(server, {}), *(post(server, {"X-Request-Id": each}) for each in given)]
    ids = {answer.headers["X-Request-Id"] for answer in answers}
    assert len(ids) == len(answers)
    assert all(re.fullmatch("[0-9a-f]{32}", id) for id in ids)


def test_nothing_is_logged_by_default(server, lines):
    post(server, {})
    server.request("GET", "/health")
    assert lines(0) == []


def test_a_line_has_the_figures_and_neither_prompt_nor_key(start_server, lines):
    server = start_server(enable_log_requests=True, api_keys=["one", "sk-two"])
    server.request("GET", "/health")
    headers = {"Authorization": "Bearer sk-two", "X-Request-Id": "mine"}
    answer = server.request("POST", "/v1/completions?key=sk-two", {"prompt": "secret"}, headers)
    usage = answer.json["usage"]
    assert re.fullmatch(
        'request id=mine client=127.0.0.1 method="POST" path="/v1/completions" status=200 key=2 '
        f"prompt_tokens={usage['prompt_tokens']} completion_tokens={usage['completion_tokens']} "
        r"first_token_ms=\d+\.\d total_ms=\d+\.\d",
        *lines(1),
    )


def test_a_refusal_a_broken_stream_and_a_client_that_left_can_be_told_apart(
    start_server, lines, eventually
):
    server = start_server(enable_log_requests=True)
    post(server, {}, max_tokens=10**6)
    assert " status=400 error=context_length_exceeded " in lines(1)[-1]
    server.say("a", Final(End.LINK_LOST))
    post(server, {}, stream=True)
    assert " status=200 error=link_lost " in lines(2)[-1]
    server.say("")
    connection = server.send("POST", "/v1/completions", {"prompt": "Hi"})
    eventually(lambda: len(server.fleet.requests) == 2)
    connection.close()
    assert " status=499 " in lines(3)[-1]


def test_a_body_and_a_path_stay_quoted_on_their_line(start_server, lines):
    server = start_server(enable_log_requests=True, max_log_len=60)
    server.request("POST", "/v1/completions", (FORGERY + "é" * 100).encode())
    server.request("GET", "/%0A%0D%1B%FF%C2%85%22%20status=200" + "a" * 5000)
    with_body, with_path = lines(2)
    assert json.loads(with_body.partition(" body=")[2]) == (FORGERY + "é" * 100)[:60]
    assert re.search(r'path="/\\n\\r\\u001b.*\\u0085\\" status=200a+" status=404 ', with_path)
    assert all(line.isascii() and line.isprintable() and len(line) < 500 for line in lines(2))


def test_a_bug_is_logged_with_the_id_and_its_text_starts_no_line(server, monkeypatch, caplog):
    monkeypatch.setattr(server.fleet, "refusal", ValueError(FORGERY))
    id = post(server, {}).headers["X-Request-Id"]
    (record,) = caplog.records
    record.exc_text = None
    first, *rest = Formatter().format(record).splitlines()
    assert first.endswith(f"id={id}")
    assert any("12:00:00" in line for line in rest)
    assert all(line.startswith("  ") and line.isprintable() for line in rest)
