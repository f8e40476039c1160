import codecs
import gzip
import subprocess
import sys
import threading

import pytest

from hostless.frontends import http_replies, text_workers
from hostless.frontends.jobs import JobBuilder
from hostless.frontends.vocabulary import Vocabulary
from hostless.nic.ticket import LinkDown, QueueFull

BODY = '{"prompt": "é"}'


def post(server, body, headers=None):
    return server.request("POST", "/v1/completions", body, headers)


def test_models_are_listed_and_found_by_id(server):
    assert server.announced == "org/scripted"
    (card,) = server.request("GET", "/v1/models/").json["data"]
    assert (card["id"], card["max_model_len"]) == ("org/scripted", 512)
    for path in ("org/scripted", "org%2Fscripted"):
        assert server.request("GET", f"/v1/models/{path}").json == card
    assert server.request("GET", "/v1/models/x").error(404)["code"] == "model_not_found"


def test_a_model_may_be_left_out_but_not_be_wrong(start_server):
    server = start_server(served_model_name=["a", "b"])
    assert server.announced == server.chat().json["model"] == "a"
    assert server.chat(model="b").json["model"] == "b"
    error = server.chat(model="org/scripted").error(404)
    assert error["param"] == "model"
    assert "'a', 'b'" in error["message"]


def test_health_is_the_links_word(server):
    assert server.request("GET", "/health").status == 200
    server.fleet.trouble = "the device hangs"
    assert server.request("GET", "/health").error(503)["message"] == "the device hangs"


def test_a_full_queue_is_429_and_healthy_and_a_dead_link_is_503(server):
    server.fleet.refusal = QueueFull("full")
    answer = server.chat(stream=True)
    assert answer.error(429)["type"] == "rate_limit_error"
    assert answer.headers["Retry-After"] == "1"
    assert server.request("GET", "/health").status == 200
    server.fleet.refusal = LinkDown("gone")
    assert server.chat().error(503)["message"] == "gone"


def test_wrong_paths_and_methods_get_shaped_errors(server):
    for path in ("/chat/completions", "/%ff%0a"):
        assert "/v1/chat/completions" in server.request("POST", path).error(404)["message"]
    answer = server.request("GET", "/v1/completions")
    assert "POST" in answer.error(405)["message"]
    assert answer.headers["Allow"] == "POST"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (BODY.encode(), {"Content-Type": "application/x-www-form-urlencoded"}),
        (codecs.BOM_UTF8 + BODY.encode() + b"\r\n", {}),
        (BODY.encode("utf-16"), {}),
        (gzip.compress(BODY.encode()), {"Content-Encoding": "gzip"}),
    ],
    ids=["curl", "bom", "utf-16", "gzip"],
)
def test_a_body_is_read_however_it_was_saved(server, body, headers):
    assert post(server, body, headers).status == 200
    assert server.last_prompt == "<s>é"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON"),
        (b'{"prompt": "a"', "JSON"),
        (b"[]", "object"),
        (BODY.encode("latin-1"), "utf-8"),
        (b'{"seed": ' + b"9" * 5000 + b"}", "JSON"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "nested"),
        (b"[" * 100_000, "nested"),
        (b'{"a": "\\\\", "b": [' + b"[]," * 200_000 + b"1]}", "200000 lists"),
    ],
    ids=["empty", "cut", "array", "latin-1", "digits", "deep", "very deep", "wide"],
)
def test_an_unreadable_body_is_400(server, body, cause):
    assert cause in post(server, body).error(400)["message"]


def test_brackets_within_text_count_towards_no_limit(server):
    assert server.complete(user='\\"' + "[{" * 200_000).status == 200


def test_an_oversized_body_is_413(server):
    assert "16 MiB" in post(server, b" " * (http_replies.MAX_BODY_BYTES + 1)).error(413)["message"]


def test_a_body_that_never_comes_is_408(server, monkeypatch):
    monkeypatch.setattr(http_replies, "BODY_SECONDS", 0.05)
    post(server, b"{", {"Content-Length": "10"}).error(408)


def test_broken_http_is_not_logged(server, caplog):
    with server.connect() as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nmy secret prompt\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert post(server, b"my secret prompt", {"Content-Encoding": "gzip"}).status == 400
    assert server.complete().status == 200
    assert not caplog.records


def test_bad_requests_never_reach_the_engine_and_a_running_stream_goes_on(server, eventually):
    gate = threading.Event()
    server.say("a", gate, "b</s>")
    running = server.send("POST", "/v1/completions", {"prompt": "Hi", "stream": True})
    eventually(lambda: server.fleet.open)
    assert server.chat(logit_bias={"-1": 1}).error(400)["param"] == "logit_bias"
    assert server.complete(prompt=[1] * 513, stream=True).error(400)["param"] == "prompt"
    gate.set()
    assert server.answer(running).texts == ["a", "b"]
    assert len(server.fleet.requests) == 1


def test_a_bug_fails_one_request_with_a_shaped_500(server, monkeypatch):
    monkeypatch.setattr(JobBuilder, "chat", lambda *_: 1 / 0)
    assert server.chat().error(500)["type"] == "server_error"
    assert server.complete().status == 200


@pytest.fixture
def slow_tokenizing(monkeypatch):
    """A long text is not tokenized until `finish` is set."""
    started, finish = threading.Event(), threading.Event()
    encode = Vocabulary.encode

    def encode_when_told(self, text, **options):
        if len(text) > 1000:
            started.set()
            finish.wait(20)
        return encode(self, text[:100], **options)

    monkeypatch.setattr(Vocabulary, "encode", encode_when_told)
    yield started, finish
    finish.set()


def test_long_prompts_wait_within_a_bound_and_stall_nobody(server, slow_tokenizing, monkeypatch):
    monkeypatch.setattr(text_workers, "MAX_WAITING_BYTES", 150_000)
    started, finish = slow_tokenizing
    long = server.send("POST", "/v1/completions", {"prompt": "x" * 100_000})
    assert started.wait(20)
    assert "".join(server.chat(stream=True).texts) == "Hello"
    server.complete(prompt="x" * 100_000).error(429)
    assert len(server.fleet.requests) == 1
    finish.set()
    assert server.answer(long).status == server.complete(prompt="x" * 100_000).status == 200


def test_responses_wait_for_a_thread_only_if_long_and_within_the_bound(
    slow_tokenizing, start_server, monkeypatch
):
    monkeypatch.setattr(text_workers, "THREADS", 1)
    monkeypatch.setattr(text_workers, "MAX_WAITING_BYTES", 150_000)
    server, (started, finish) = start_server(), slow_tokenizing
    long = server.send("POST", "/v1/responses", {"input": "x" * 100_000})
    assert started.wait(20)
    assert server.request("POST", "/v1/responses", {"input": "Hi"}).status == 200
    assert len(server.fleet.requests) == 1
    server.request("POST", "/v1/responses", {"input": "x" * 100_000}).error(429)
    finish.set()
    assert server.answer(long).status == 200


def test_a_request_that_is_being_tokenized_at_shutdown_gets_503(server, slow_tokenizing):
    started, _ = slow_tokenizing
    long = server.send("POST", "/v1/completions", {"prompt": "x" * 100_000})
    assert started.wait(20)
    server.stop()
    server.answer(long).error(503)


def test_the_frontend_imports_no_model_code():
    code = "import sys, hostless.frontends.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"numpy", "torch", "transformers", "hostless.gpu_runtime", "hostless.kernels"}
    assert not heavy.intersection(modules)
