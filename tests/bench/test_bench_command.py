import asyncio
import json
import socket

import pytest
from aiohttp import web

from hostless.bench.client import split_url
from hostless.errors import HostlessError

TEXT = {"choices": [{"text": "a"}]}
FINISH = {"choices": [{"text": "", "finish_reason": "length"}]}
DONE = b"data: [DONE]\n\n"


def answering(**response):
    async def answer(request):
        return web.Response(**response)

    return answer


@pytest.mark.parametrize("endpoint", ["/v1/completions", "/v1/chat/completions"])
def test_counts_come_from_the_servers_usage(server, measure, endpoint):
    result = measure(server.url, "--endpoint", endpoint)
    assert (result["completed"], result["input_tokens"], result["output_tokens"]) == (2, 10, 6)
    assert set(result["inter_token_gap_ms"]) == {"mean", "p50", "p99", "max"}
    path, headers, body = server.requests[0]
    assert (path, body["model"], body["ignore_eos"]) == (endpoint, "first", True)
    assert "Authorization" not in headers


def test_one_run_gives_the_table_and_a_json_file(server, run_bench, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    status, table = run_bench(server.url, "--result-filename", "~/mes résultats.json")
    result = json.loads((tmp_path / "mes résultats.json").read_text())
    assert status == 0
    assert f"{result['time_to_first_token_ms']['p99']:,.1f}" in table


@pytest.mark.parametrize("name", ["missing/result.json", "."])
def test_a_bad_result_file_is_refused_before_the_run(server, run_bench, tmp_path, name):
    with pytest.raises(HostlessError, match="folder"):
        run_bench(server.url, "--result-filename", str(tmp_path / name))
    assert server.requests == []


@pytest.mark.parametrize(
    ("typed", "root", "endpoint"),
    [
        ("localhost:8000", "http://localhost:8000", None),
        (" HTTP://localhost:8000/ ", "http://localhost:8000", None),
        ("[::1]:8000/v1/", "http://[::1]:8000", None),
        ("https://localhost/openai/v1", "https://localhost/openai", None),
        ("localhost/v1/models", "http://localhost", None),
        ("localhost/v1/chat/completions/", "http://localhost", "/v1/chat/completions"),
    ],
)
def test_a_url_is_understood_however_it_is_typed(typed, root, endpoint):
    assert split_url(typed) == (root, endpoint)


@pytest.mark.parametrize(
    "typed", ["", "8000", ":8000", "ftp://a", "a:port", "a:99999", "[::1", "a..b", "me:secret@a"]
)
def test_what_is_no_url_is_refused(typed):
    with pytest.raises(HostlessError, match="URL"):
        split_url(typed)


@pytest.mark.parametrize(
    "flag",
    ["--num-prompts=0", "--max-concurrency=x", "--request-rate=0", "--timeout=nan", "--endpoint=a"],
)
def test_a_bad_flag_is_refused_by_name(server, run_bench, capsys, flag):
    with pytest.raises(SystemExit):
        run_bench(server.url, flag)
    assert f"argument {flag.partition('=')[0]}" in capsys.readouterr().err


def test_the_key_model_and_ignore_eos_reach_the_server(server, measure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key\r\n")
    server.list_models = answering(status=404)
    measure(server.url, "--model=mine", "--no-ignore-eos", "--request-rate=inf")
    _, headers, body = server.requests[0]
    assert (headers["Authorization"], body["model"]) == ("Bearer key", "mine")
    assert "ignore_eos" not in body


def test_prompts_come_again_only_with_the_same_seed(server, measure):
    def run(*flags):
        server.requests.clear()
        seed = measure(server.url, *flags)["load"]["seed"]
        return seed, {body["prompt"] for _, _, body in server.requests}

    seed, prompts = run()
    assert run(f"--seed={seed}")[1] == prompts
    assert run()[1].isdisjoint(prompts)


def test_concurrency_is_reached_and_never_passed(server, measure):
    in_flight, counts, full = set(), [], asyncio.Barrier(3)

    async def answer(request):
        in_flight.add(id(request))
        counts.append(len(in_flight))
        await full.wait()
        await asyncio.sleep(0.02)  # room for a fourth request to show itself
        in_flight.remove(id(request))
        return await server.complete(request)

    server.answer = answer
    assert measure(server.url, "--num-prompts=9", "--max-concurrency=3")["completed"] == 9
    assert max(counts) == 3


def test_arrivals_go_on_while_the_server_answers_nothing(server, measure):
    all_arrived = asyncio.Barrier(150)

    async def answer(request):
        await all_arrived.wait()
        return await server.complete(request)

    server.answer = answer
    result = measure(server.url, "--num-prompts=150", "--request-rate=300", "--seed=0")
    assert result["completed"] == 150
    assert result["duration_s"] > 0.2  # they were spread out, over about half a second


@pytest.mark.parametrize("pieces", [(TEXT, FINISH), (TEXT, DONE), (b": hi\r\n\r\n", FINISH, DONE)])
def test_a_sparing_server_still_completes(server, measure, pieces):
    server.script(*pieces)
    result = measure(server.url)
    assert (result["completed"], result["output_tokens"]) == (2, None)


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ((TEXT,), "the stream was cut short"),
        ((TEXT, b'data: {"choi'), "the stream was cut short"),
        ((DONE,), "the stream held no reply"),
        ((TEXT, {"error": {"message": "engine\ndied"}}, DONE), "error event: engine died"),
        ((TEXT, b"event: error\ndata: \x1b[2J\n\n"), "error event: ?[2J"),
        (({"choices": [{"finish_reason": "abort"}]}, DONE), "the reply ended with 'abort'"),
        ((b"data: \xff{\n\n",), "malformed chunk: \ufffd{"),
        (({"choices": 3},), "malformed chunk: {'choices': 3}"),
    ],
)
def test_a_broken_stream_fails_with_its_cause(server, measure, pieces, cause):
    server.script(*pieces)
    result = measure(server.url)
    assert (result["completed"], result["failures"]) == (0, {cause: 2})


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 400, "text": '{"error": {"message": "too long"}}'}, "HTTP 400: too long"),
        ({"status": 502, "text": "x" * 9999}, "HTTP 502: " + "x" * 200),
        ({"text": "{}"}, "the reply is text/plain, not a stream"),
    ],
)
def test_a_refusal_is_shown_in_the_table(server, run_bench, response, cause):
    server.answer = answering(**response)
    status, table = run_bench(server.url)
    assert (status, table.splitlines()[-1]) == (1, f"2 failed: {cause}")


def test_a_dropped_connection_fails_that_request_alone(server, measure):
    async def answer(request):
        server.answer = server.complete
        response = await server.send(request, TEXT)
        request.transport.close()
        return response

    server.answer = answer
    result = measure(server.url, "--max-concurrency=1")
    assert (result["completed"], result["failures"]) == (1, {"the stream was cut short": 1})


def test_a_stream_that_never_ends_times_out(server, measure):
    async def answer(request):
        response = await server.send(request, TEXT)
        while True:
            await response.write(b": still here\n\n")
            await asyncio.sleep(0.05)

    server.answer = answer
    assert measure(server.url, "--timeout=1")["failures"] == {"timed out after 1 s": 2}


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "timed out")])
def test_an_unreachable_server_is_one_line(run_bench, listens, cause):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        with pytest.raises(HostlessError, match=rf"^cannot reach .*{cause}.*is running$"):
            run_bench(f"127.0.0.1:{silent.getsockname()[1]}", "--model=m", "--timeout=0.3")


def test_https_to_a_plain_server_is_one_line(server, run_bench):
    with pytest.raises(HostlessError, match=r"^cannot reach .*TLS failed.*is running$"):
        run_bench(server.url.replace("http", "https"))


@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        ({"status": 401}, "OPENAI_API_KEY"),
        ({"status": 404}, "check the URL"),
        ({"text": "<html>"}, "--model"),
        ({"text": '{"data": []}'}, "--model"),
    ],
)
def test_a_server_that_lists_no_model_gets_a_remedy(server, run_bench, response, remedy):
    server.list_models = answering(**response)
    with pytest.raises(HostlessError, match=remedy):
        run_bench(server.url)
