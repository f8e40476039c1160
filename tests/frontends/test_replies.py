import math
import threading

import openai
import pytest

from hostless.ringbuf.records import End, Final, Token

both_routes = pytest.mark.parametrize("route", ["chat", "complete"])


def text_of(choice):
    return choice["message"]["content"] if "message" in choice else choice["text"]


def reply(server, route, **fields):
    """Text, finish reason and token count, which the stream and the plain reply must agree on."""
    ask = getattr(server, route)
    plain = ask(**fields)
    stream = ask(**fields, stream=True, stream_options={"include_usage": True})
    assert "".join(stream.texts) == text_of(plain.choice)
    *earlier, last = [choice["finish_reason"] for choice in stream.choices]
    assert not any(earlier)
    assert last == plain.choice["finish_reason"]
    assert stream.events[-1]["usage"] == plain.json["usage"]
    return text_of(plain.choice), last, plain.json["usage"]["completion_tokens"]


@both_routes
def test_the_plain_reply_is_the_joined_stream_at_every_cut(server, route):
    ids = server.ids("a 😀EN the ENDb")
    server.say(*ids)
    for cut in range(len(ids) + 1):
        text, found, _ = server.tokenizer.decode(ids[:cut]).partition("END")
        expected = (text, "stop", len(ids) - 1) if found else (text, "length", cut)
        assert reply(server, route, max_tokens=cut, stop="END") == expected


def test_no_part_of_a_stop_string_is_sent_and_the_request_is_cancelled(server, eventually):
    server.say("aEND")
    assert server.chat(stream=True, stop=["END"]).texts == ["a"]
    eventually(lambda: not server.fleet.open)


@both_routes
def test_a_false_start_is_flushed_at_an_end_token(server, route):
    server.say("aEN</s>")
    assert reply(server, route, stop="END") == ("aEN", "stop", 4)


def test_stop_strings_wait_for_min_tokens(server):
    server.say("a.b.c.")
    assert reply(server, "chat", stop=".", min_tokens=2) == ("a.b", "stop", 4)
    assert reply(server, "chat", stop=".", min_tokens=1) == ("a", "stop", 2)


def test_a_character_of_four_tokens_is_sent_whole(server):
    assert len(server.ids("😀")) == 4
    server.say("😀!</s>")
    assert server.chat(stream=True).texts == ["😀", "!"]


@pytest.mark.parametrize("end", ["</s>", "<|end|>"])
def test_any_end_id_stops_and_ignore_eos_disables_all(server, end):
    server.say(f"a{end}b")
    assert reply(server, "chat", max_tokens=3) == ("a", "stop", 2)
    assert reply(server, "chat", max_tokens=3, ignore_eos=True) == ("ab", "length", 3)


def test_a_stop_tokens_text_is_not_shown(server):
    server.say("abc")
    fields = {"stop_token_ids": server.ids("b"), "ignore_eos": True}
    assert reply(server, "complete", **fields) == ("a", "stop", 2)


def test_a_token_is_streamed_before_the_next_exists(server):
    gate = threading.Event()
    server.say("a", gate, "b</s>")
    connection = server.send("POST", "/v1/completions", {"prompt": "Hi", "stream": True})
    response = connection.getresponse()
    assert b'"text":"a"' in response.readline()
    gate.set()
    assert b'"text":"b"' in response.read()
    connection.close()


def test_text_cannot_forge_an_event(server):
    text = "\n\ndata: [DONE]\r\n\r\n\u2028\u2029\x85"
    server.say(text, "</s>")
    assert "".join(server.chat(stream=True, logprobs=True).texts) == text


@both_routes
@pytest.mark.parametrize("options", [{"include_usage": True}, {"include_usage": False}, {}, None])
def test_usage_comes_last_and_only_when_asked_for(server, route, options):
    *events, last = getattr(server, route)(stream=True, stream_options=options).events
    assert all(event["choices"] and not event.get("usage") for event in events)
    asked = options == {"include_usage": True}
    assert ("usage" in last) == (last["choices"] == []) == asked


def test_usage_reports_cached_tokens_when_a_stop_string_ends_the_request(server):
    server.say(Token(20, *server.ids("."), 0, (), 16))
    assert server.complete(prompt=[1] * 20, stop=".").json["usage"] == {
        "prompt_tokens": 20,
        "completion_tokens": 1,
        "total_tokens": 21,
        "prompt_tokens_details": {"cached_tokens": 16},
    }


FAILURES = {
    End.DRAINING: 503,
    End.LINK_LOST: 503,
    End.TOO_LARGE: 400,
    End.INVALID: 400,
    End.NOT_FINITE: 500,
    End.CANCELLED: 500,
}


@pytest.mark.parametrize(("end", "status"), FAILURES.items())
def test_a_failure_is_a_status_or_an_error_event_and_never_a_stop(server, end, status):
    failure = Final(end, detail="the cause")
    server.say(failure)
    assert server.chat(stream=True).error(status)["message"] == "the cause"
    server.say("abE", failure)
    assert server.chat().error(status)["message"] == "the cause"
    stream = server.chat(stream=True, stop="END", stream_options={"include_usage": True})
    assert stream.texts == ["a", "b"]
    assert stream.events[-1]["error"]["message"] == "the cause"
    assert not any(choice["finish_reason"] for choice in stream.choices)


def test_the_official_client_raises_on_an_error_event(server):
    server.say("a", Final(End.LINK_LOST, detail="the engine died"))
    with openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="-") as client:
        messages = [{"role": "user", "content": "Hi"}]
        stream = client.chat.completions.create(
            model="org/scripted", messages=messages, stream=True
        )
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "a"]
        with pytest.raises(openai.APIError, match="the engine died"):
            next(stream)


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_chat_logprobs_carry_the_bytes_of_partial_characters(
    request, start_server, describe_engine, kind
):
    server = start_server(describe_engine(request.getfixturevalue(kind)))
    ids = server.ids(" the 😀" if kind == "byte_level" else "the 😀")
    server.say(*ids)
    fields = {"logprobs": True, "top_logprobs": 2, "max_tokens": len(ids)}
    choice = server.chat(**fields).choice
    entries = choice["logprobs"]["content"]
    assert choice["message"]["content"] == " the 😀"
    assert b"".join(bytes(entry["bytes"]) for entry in entries) == " the 😀".encode()
    assert (entries[0]["token"], entries[-1]["token"]) == (" the", "bytes:\\x80")
    assert [top["logprob"] for top in entries[0]["top_logprobs"]] == [-1, -2]
    chunks = [c["logprobs"] for c in server.chat(**fields, stream=True).choices if c["logprobs"]]
    assert [entry for chunk in chunks for entry in chunk["content"]] == entries


def test_completion_logprobs_give_offsets_and_include_the_chosen_token(server):
    server.say("é the!</s>")
    logprobs = server.complete(logprobs=1).choice["logprobs"]
    assert logprobs["tokens"] == ["bytes:\\xc3", "bytes:\\xa9", " the", "!", "</s>"]
    assert logprobs["text_offset"] == [0, 0, 1, 5, 6]
    assert logprobs["token_logprobs"] == [-0.5] * 5
    assert logprobs["top_logprobs"][2] == {"!": -1, " the": -0.5}


def test_an_impossible_token_still_gives_finite_json(server):
    server.say(Token(3, 5, -math.inf, ((6, -math.inf),), 0))
    logprobs = server.complete(logprobs=1, max_tokens=1).choice["logprobs"]
    assert logprobs["token_logprobs"] == [-9999]
    assert list(logprobs["top_logprobs"][0].values()) == [-9999, -9999]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_the_prompt(server, max_tokens):
    server.say("!")
    fields = {"prompt": "é the", "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    assert reply(server, "complete", **fields) == ("é the" + "!" * max_tokens, "length", max_tokens)
    logprobs = server.complete(**fields).choice["logprobs"]
    assert logprobs["tokens"][:4] == ["<s>", "bytes:\\xc3", "bytes:\\xa9", " the"]
    assert logprobs["text_offset"] == [0, 0, 0, 1, 5][: 4 + max_tokens]
    assert logprobs["token_logprobs"] == [None] + [-0.5] * (3 + max_tokens)
    assert logprobs["top_logprobs"][0] is None
    chunks = [c["logprobs"] for c in server.complete(**fields, stream=True).choices[:-1]]
    assert {key: [x for chunk in chunks for x in chunk[key]] for key in logprobs} == logprobs


def test_echo_decodes_ids_and_stop_strings_ignore_the_prompt(server):
    ids = server.ids("<s>a.😀b.")
    server.say(*ids[5:])
    assert reply(server, "complete", prompt=ids[:5], echo=True, stop=".")[0] == "<s>a.😀b"
    assert not server.fleet.requests[-1].score_prompt


def test_a_long_reply_with_logprobs_loses_nothing(server):
    server.say("x" * 300)
    fields = {"max_tokens": 300, "logprobs": 20}
    assert reply(server, "complete", **fields) == ("x" * 300, "length", 300)
    assert server.complete(**fields).choice["logprobs"]["text_offset"] == list(range(300))
