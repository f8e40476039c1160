import asyncio
import subprocess
import threading

import pytest
from aiohttp import web

from support.processes import HOSTLESS, PATIENCE
from support.terminals import Terminal, client_environment


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def said(server):
    return [(message["role"], message["content"]) for message in server.requests[-1][2]["messages"]]


def refusal(status, message):
    async def refuse(request):
        return web.json_response({"error": {"message": message}}, status=status)

    return refuse


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_input_is_one_message_and_stdout_has_the_answer_alone(server, piped, encoding):
    server.script(
        delta(reasoning="\nHm"),
        delta(reasoning_content="m."),
        delta(content="\n\n"),
        delta(content="Ye"),
        delta("length", content="s"),
    )
    flags = ["--system", "Be brief", "-q", "Sum up:", "--max-tokens", 2, "--temperature", 0]
    status, out, err = piped("chat", server.url, *flags, stdin="é\nb\n".encode(encoding))
    assert (status, out) == (0, "Yes\n")
    assert err == "[Reasoning]\nHmm.\n[Answer]\n[The reply reached its length limit.]\n"
    assert said(server) == [("system", "Be brief"), ("user", "Sum up:\n\né\nb")]
    assert server.requests[0][2].items() >= {"model": "first", "temperature": 0}.items()


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions "])
def test_the_url_may_be_typed_in_any_usual_way(server, piped, ending):
    server.script(delta("stop", content="Yes"))
    typed = server.url.removeprefix("http://") + ending
    assert piped("chat", typed, "--model", "mine") == (0, "Yes\n", "")
    assert server.requests[0][2]["model"] == "mine"


def test_the_key_is_the_flags_then_our_variables_then_openais(server, piped, monkeypatch):
    def sent(*flags):
        piped("chat", server.url, *flags)
        return server.requests[-1][1].get("Authorization")

    server.script(delta("stop", content="Yes"))
    assert sent() is None
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    assert sent() == "Bearer theirs"
    monkeypatch.setenv("HOSTLESS_API_KEY", "ours\r\n")
    assert sent() == "Bearer ours"
    assert sent("--api-key", "typed") == "Bearer typed"


def test_no_control_character_of_the_servers_reaches_the_terminal(server, piped):
    server.script(
        delta(reasoning="\x1b]0;title\x07"),
        delta(content="a\x1b"),
        delta(content="[2J\x9b1m\x08\r\n\t👩\u200d💻"),
        {"error": {"message": "\x1b[31mbad"}},
    )
    status, out, err = piped("chat", server.url)
    assert (status, out) == (1, "a\\x1b[2J\\x9b1m\\x08\n\t👩\u200d💻\n")
    assert "bad" in err
    assert err.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("handlers", "stdin", "message"),
    [
        ({"list_models": refusal(401, "No key.")}, b"Hi", "give --api-key"),
        ({"answer": refusal(401, "No key.")}, b"Hi", "HTTP 401: No key; give --api-key"),
        ({"answer": refusal(400, "Too long.")}, b"Hi", "HTTP 400: Too long."),
        ({}, b"Hi", "the stream was cut short"),
        ({}, b" \n", "There is no message"),
    ],
)
def test_a_failure_is_one_line_and_an_exit_status(server, piped, handlers, stdin, message):
    server.script()
    vars(server).update(handlers)
    status, out, err = piped("chat", server.url, stdin=stdin)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_it_ends_quietly_when_nobody_reads_and_in_any_locale(server):
    server.script(*[delta(content="日本\n" * 10_000)] * 20)
    ascii_only = client_environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    line = ["bash", "-o", "pipefail", "-c", '"$@" | head -1', "bash", *HOSTLESS, "chat", server.url]
    ran = subprocess.run(
        [*line, "-q", "é"], input=b"", env=ascii_only, capture_output=True, timeout=PATIENCE
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"??\n", b"")
    assert said(server) == [("user", "é")]


def test_a_conversation_at_a_terminal(server):
    hung_up = threading.Event()

    async def endless(request):
        response = await server.send(request, delta(content="On and on"))
        try:
            await asyncio.Future()
        finally:
            hung_up.set()
        return response

    def say(keys, reply="Yes"):
        terminal.type(keys + "\r")
        terminal.expect(reply)
        terminal.expect("> ")

    with Terminal("chat", server.url) as terminal:
        terminal.expect("Talking to first")
        terminal.expect("> ")
        server.script(delta(reasoning="Hmm"), delta("stop", content="Yes"))
        say("one")
        assert "\x1b[2m[Reasoning]\r\nHmm\x1b[0m" in terminal.output

        server.answer = refusal(400, "Too long.")
        say("lost", "hostless: HTTP 400: Too long.")

        server.answer = endless
        terminal.type("two\r")
        terminal.expect("On and on")
        terminal.type("\x03")
        terminal.expect("[Stopped.]")
        terminal.expect("> ")
        assert hung_up.wait(PATIENCE)

        server.script(delta("stop", content="Yes"))
        say("\x1b[200~/a/pasted\rpath\x1b[201~")
        assert [content for _, content in said(server)] == [
            *("one", "Yes", "two", "On and on", "/a/pasted\npath")
        ]
        say("/clear", "afresh")
        say("\x1b[A" * 3)
        assert said(server) == [("user", "two")]
        terminal.type("\x04")
        assert terminal.finish() == 0
        assert terminal.modes_are_as_before
