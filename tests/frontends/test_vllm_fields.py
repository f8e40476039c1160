"""The fields that vLLM adds to a request, and its routes for tokens."""

import pytest

from hostless.frontends import tokenizing
from hostless.frontends.engine_request import cache_namespace
from hostless.frontends.vocabulary import Vocabulary

both_routes = pytest.mark.parametrize("route", ["chat", "complete"])
HI = [{"role": "user", "content": "Hi"}]


@both_routes
def test_usage_may_come_with_every_chunk(server, route):
    server.say("a😀</s>")
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = getattr(server, route)(stream=True, stream_options=options).events
    counts = [event["usage"]["completion_tokens"] for event in events]
    assert counts == [0] * (route == "chat") + [1, 5, 6, 6]
    assert {e["usage"]["prompt_tokens"] for e in events} == {len(server.fleet.requests[0].prompt)}


def test_special_tokens_and_the_stop_are_shown_when_asked_for(server):
    def text(**fields):
        return server.complete(**fields).choice["text"]

    server.say("a<s>bc</s>")
    assert text() == text(include_stop_str_in_output=True) == "abc"
    assert text(skip_special_tokens=False) == "a<s>bc"
    assert text(skip_special_tokens=False, include_stop_str_in_output=True) == "a<s>bc</s>"
    assert text(stop="ab", include_stop_str_in_output=True) == "ab"
    assert text(stop_token_ids=server.ids("b"), include_stop_str_in_output=True) == "ab"


@both_routes
def test_token_ids_are_returned_and_the_prompts_only_once(server, route):
    ask, ids = getattr(server, route), server.ids("a😀</s>")
    server.say(*ids)
    plain = ask(return_token_ids=True, echo=route == "complete")
    prompt = server.fleet.requests[0].prompt
    assert (plain.json if route == "chat" else plain.choice)["prompt_token_ids"] == prompt
    assert (plain.choice["token_ids"], plain.choice["logprobs"]) == (ids, None)
    stream = ask(return_token_ids=True, stream=True)
    assert [id for choice in stream.choices for id in choice.get("token_ids", [])] == ids
    first, *later = stream.events if route == "chat" else stream.choices
    assert first["prompt_token_ids"] == prompt
    assert not any("prompt_token_ids" in chunk for chunk in later)


def test_logprobs_may_name_tokens_by_id(server):
    server.say(70)
    fields = {"max_tokens": 1, "return_tokens_as_token_ids": True}
    scores = server.complete(logprobs=1, **fields).choice["logprobs"]
    assert scores["tokens"] == ["token_id:70"]
    assert scores["top_logprobs"] == [{"token_id:0": -1, "token_id:70": -0.5}]
    (entry,) = server.chat(logprobs=True, **fields).choice["logprobs"]["content"]
    assert (entry["token"], bytes(entry["bytes"])) == ("token_id:70", b"g")


def test_a_prompt_is_truncated_only_when_asked_and_echoed_as_it_is_used(server):
    server.say("</s>")
    fields = {"prompt": "abcdef", "echo": True, "logprobs": 0}
    assert server.complete(**fields, truncate_prompt_tokens=2).choice["text"] == "ef"
    assert server.complete(**fields, truncate_prompt_tokens=99).choice["text"] == "abcdef"
    server.complete(**fields, truncate_prompt_tokens=2, truncation_side="right")
    assert server.last_prompt == "<s>a"
    server.chat(truncate_prompt_tokens=3)
    assert server.last_prompt == "nt]"


def test_truncating_to_what_fits_tokenizes_only_the_end_of_a_huge_prompt(server, monkeypatch):
    lengths, encode = [], Vocabulary.encode

    def measuring(self, text, **options):
        lengths.append(len(text))
        return encode(self, text[-1000:], **options)

    monkeypatch.setattr(Vocabulary, "encode", measuring)
    server.complete(prompt="x" * 3_000_000 + "end", truncate_prompt_tokens=-1, max_tokens=12)
    assert server.last_prompt == "x" * 497 + "end"
    assert max(lengths) < 300_000


def test_a_hopeless_list_of_ids_is_refused_unread_unless_it_may_be_truncated(server):
    ids = [1] * 300_000
    error = server.complete(prompt=[*ids, "unread"]).error(400)
    assert (error["code"], "300001 tokens" in error["message"]) == ("context_length_exceeded", True)
    assert server.complete(prompt=ids, truncate_prompt_tokens=9).json["usage"]["prompt_tokens"] == 9


def test_no_two_pairs_of_tenant_and_salt_share_a_namespace():
    words = ["", "a", "b", "ab", "salt:", "salt:a", "asalt:b", "tenant:1:a", "1:a"]
    names = {cache_namespace(tenant, salt) for tenant in words for salt in words}
    assert len(names) == len(words) ** 2


def test_without_a_key_the_namespaces_are_those_that_pools_hold():
    assert (cache_namespace("", ""), cache_namespace("", "a")) == ("", "salt:a")


def test_each_key_has_its_namespace_and_a_salt_divides_it(start_server):
    server = start_server(api_keys=["one", "two"])
    for key, salt in [("one", None), ("one", "s"), ("two", None), ("two", "s"), ("one", None)]:
        body, headers = {"prompt": "Hi", "cache_salt": salt}, {"Authorization": f"Bearer {key}"}
        assert server.request("POST", "/v1/completions", body, headers).status == 200
    tenants = [request.tenant for request in server.fleet.requests]
    assert len({"", "salt:s", *tenants}) == 6
    assert tenants[0] == tenants[-1]


def test_text_goes_to_tokens_and_back(server):
    answer = server.request("POST", "/tokenize", {"prompt": " the é", "return_token_strs": True})
    ids = server.ids("<s> the é")
    names = ["<s>", "Ġthe", "Ġ", "Ã", "©"]
    assert answer.json == {"count": 5, "max_model_len": 512, "tokens": ids, "token_strs": names}
    assert server.request("POST", "/detokenize", {"tokens": ids}).json == {"prompt": "<s> the é"}
    bare = server.request("POST", "/tokenize", {"prompt": "", "add_special_tokens": False}).json
    assert (bare["tokens"], bare["token_strs"]) == ([], None)
    assert server.request("POST", "/tokenize", {"prompt": "x" * 600}).json["count"] == 601


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"continue_final_message": True},
        {"add_special_tokens": True, "add_generation_prompt": False},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_messages_are_tokenized_as_a_chat_would_be(start_server, describe_engine, fields):
    server = start_server(describe_engine(max_model_len=2048))
    assert server.chat(**fields).status == 200
    tokens = server.request("POST", "/tokenize", {"messages": HI, **fields}).json["tokens"]
    assert tokens == server.fleet.requests[0].prompt


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HI}, "prompt"),
        ("/tokenize", {"prompt": [1]}, "prompt"),
        ("/tokenize", {"prompt": "a" * (tokenizing.MAX_CHARACTERS + 1)}, "prompt"),
        ("/tokenize", {"messages": HI, "chat_template": "x"}, "chat_template"),
        ("/detokenize", {}, "tokens"),
        *(("/detokenize", {"tokens": [id]}, "tokens") for id in (-1, 267, 2**64)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_for_tokens_is_refused_by_name(server, path, body, param):
    assert server.request("POST", path, body).error(400)["param"] == param


def test_ids_that_spell_too_much_text_are_refused(server, monkeypatch):
    monkeypatch.setattr(tokenizing, "MAX_TEXT_BYTES", 8)
    the = server.ids(" the")
    assert server.request("POST", "/detokenize", {"tokens": the * 2}).json["prompt"] == " the the"
    refusal = server.request("POST", "/detokenize", {"tokens": the * 3}).error(400)
    assert "12 bytes" in refusal["message"]


def test_reasoning_is_counted_and_has_logprobs_even_where_it_is_left_out(start_server):
    server = start_server(chat_template="{{ messages[0].content }}{{ '</think>' if never }}")
    thought = server.ids("<think>hm</think>")
    server.say(*thought, "ok</s>")
    answer = server.chat(include_reasoning=False, logprobs=True)
    assert answer.choice["message"] == {"role": "assistant", "content": "ok", "refusal": None}
    assert len(answer.choice["logprobs"]["content"]) == len(thought) + 3
    assert answer.json["usage"]["completion_tokens_details"] == {"reasoning_tokens": len(thought)}


@pytest.mark.parametrize("route", ["complete", "chat"])
def test_a_priority_reaches_an_engine_that_follows_it_and_is_refused_otherwise(server, route):
    ask = getattr(server, route)
    assert ask(priority=-3, n=2).status == 200
    assert [request.priority for request in server.fleet.requests] == [-3, -3]
    for wrong in 2**31, -(2**31) - 1, 0.5, "high", True:
        assert ask(priority=wrong).error(400)["param"] == "priority"
    server.fleet.takes_priorities = False
    assert "--scheduling-policy fcfs" in ask(priority=1).error(400)["message"]
    assert ask(priority=0).status == 200
