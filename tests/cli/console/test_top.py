import asyncio
import re
import signal

import pytest
from aiohttp import web

from hostless.cli.console.overview import overview
from hostless.cli.console.readings import Reading, Window
from support.clients import Stream
from support.processes import Engine, Frontend
from support.terminals import Terminal

GIVEN_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def page(tokens, prefix="hostless"):
    """Of a server with two engines, the second of them down, and a pool."""
    first = 'model_name="m\x1b[2J",engine="0"'
    lines = [
        f"generation_tokens_total{{{first}}} {tokens}",
        'generation_tokens_total{engine="1"} 0',
        f"prefix_cache_queries_total{{{first}}} {4 * tokens}",
        f"prefix_cache_hits_total{{{first}}} {3 * tokens}",
        f"num_requests_running{{{first}}} 7",
        f"num_requests_waiting{{{first}}} NaN",
        f"kv_cache_usage_perc{{{first}}} 0.3",
        *(
            f'time_to_first_token_seconds_bucket{{{first},le="{bound}"}} {count}'
            for bound, count in (("0.1", 0), ("0.5", tokens * 0.8), ("+Inf", tokens))
        ),
        'engine_info{engine="0",node="a:1"} 1',
        'engine_info{engine="1",node="b:1"} 1',
        *(f'node_up{{node="{node}:1"}} {int(node != "b")}' for node in "abc"),
    ]
    return "".join(f"{prefix}:{line}\n" for line in lines)


def window(*tokens_each_second):
    first, *rest = (Reading(page(tokens), at) for at, tokens in enumerate(tokens_each_second))
    recent = Window(first)
    for reading in rest:
        recent.add(reading)
    return recent


def words(text):
    return re.sub(" +", " ", text)


def show(server, text, status=200):
    async def answer(request):
        return web.Response(text=text, status=status)

    server.show_metrics = answer


def test_rates_and_quantiles_are_those_of_the_last_seconds():
    text = words("\n".join(overview(window(0, *range(9000, 9600, 100)), 200)))
    assert "generated 100/s prompt - cache hits 75%" in text
    assert "first token p50 350ms p99 500ms" in text
    assert "0 a:1 up 7 - ###....... 30% - 75% 100 " in text
    assert "1 b:1 DOWN - - " in text
    assert "POOL STATE BLOCKS CACHED\nc:1 up" in text
    assert text.replace("\n", "").isprintable()


def test_a_restart_gives_no_false_rate():
    assert window(500, 600, 5).rate("generation_tokens_total") is None
    assert window(500, 600, 5, 25).rate("generation_tokens_total") == 20


@pytest.mark.parametrize("width", [42, 60, 80])
def test_a_narrow_terminal_loses_columns_but_not_the_queues(width):
    lines = overview(window(0, 100), width)
    assert max(map(len, lines)) <= width
    assert any(re.match("ENGINE .*RUN +WAIT", line) for line in lines)


@pytest.mark.parametrize(("prefix", "ending"), [("hostless", "/metrics/"), ("vllm", "/v1")])
def test_a_pipe_gets_one_plain_snapshot_under_either_prefix(server, piped, prefix, ending):
    show(server, page(5, prefix))
    status, out, err = piped("top", server.url.removeprefix("http://") + ending, "--interval", 0.05)
    assert (status, err, out.count("running 7")) == (0, "", 1)
    assert "generated 0/s" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("", 404, "HTTP 404; check the URL"),
        ("", 401, "give --api-key"),
        ("<html>\n<p class={>Hello</p>", 200, "has no metrics of Hostless or vLLM"),
        ("go_goroutines 5\n", 200, "has no metrics of Hostless or vLLM"),
    ],
)
def test_a_snapshot_of_something_else_is_an_error(server, piped, text, status, message):
    show(server, text, status)
    status, out, err = piped("top", server.url)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize(("way", "status"), [("q", 0), ("\x03", 130), (signal.SIGTERM, 143)])
def test_leaving_gives_the_terminal_back_even_while_the_server_hangs(server, way, status):
    server.show_metrics = lambda request: asyncio.Future()
    with Terminal("top", server.url) as terminal:
        terminal.expect("Connecting")
        assert not terminal.modes_are_as_before
        terminal.type(way) if isinstance(way, str) else terminal.process.send_signal(way)
        assert terminal.finish() == status
        assert terminal.output.endswith(GIVEN_BACK)
        assert terminal.modes_are_as_before


@pytest.mark.slow
def test_it_follows_a_real_server_through_a_restart_and_a_resize(long_model, piped):
    with (
        Engine(long_model, "--threads", 1) as engine,
        Frontend(engine, "--api-key", "a-key-of-some-length") as frontend,
        Terminal("top", frontend.url, "--interval", 0.1) as terminal,
    ):
        terminal.frame(lambda text: f"{engine.address} up 0 0" in words(text))
        flags = ["--api-key", "a-key-of-some-length", "--max-tokens", 4]
        assert piped("chat", frontend.url, *flags)[0] == 0
        terminal.frame(lambda text: re.search(r"prompt [1-9]", text))

        frontend.process.kill()
        assert "ENGINE" not in terminal.frame(lambda text: "Trying again: cannot reach" in text)
        port = frontend.url.rpartition(":")[2]
        with Frontend(engine, "--port", port, "--metrics-prefix", "vllm:") as again, Stream(again):
            terminal.frame(lambda text: re.search(r"running 1 .*generated [1-9]", text, re.DOTALL))
            terminal.resize(20, 5)
            small = terminal.frame(lambda text: "more lines" in text).split("\n")
        assert (max(map(len, small)), len(small)) == (20, 5)
        terminal.type("q")
        assert terminal.finish() == 0
