"""For any tokens, stop strings and cut, the stream, joined, is the plain reply."""

import random
from collections import Counter

import pytest

THINKING_TEMPLATE = "{{ messages[0].content }}{{ '<think></think>' if never }}"
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("f", "g")]
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": ["é😀", "\\"}"]}}\n</tool_call>'
FRAGMENTS = [
    *("a", "b", " the", "\n", " ", "😀", "é", "日本 é", "\u2028", "<s>", "</s>", "<", "END"),
    *("<think>", "</think>", "<tool_call>", "</tool_call>", '{"name": "g"', CALL, CALL, CALL),
]
STOPS = ["END", "ab", "b", "\n\n", "😀a", "é", " the the", "</tool", "think"]
CASES = 120


def random_tokens(server, rng):
    ids = server.ids("<think>a") if rng.random() < 0.4 else []
    for _ in range(rng.randrange(8)):
        if rng.random() < 0.15:
            ids.append(rng.randrange(server.tokenizer.get_vocab_size()))
        else:
            ids += server.ids(rng.choice(FRAGMENTS))
    return ids + server.ids("</s>")


def random_case(server, rng):
    """Scripts the engine, and returns the request's fields."""
    scripts = [random_tokens(server, rng) for _ in range(rng.choice([1, 1, 3]))]
    server.say_in_turn(*scripts)
    longest = max(map(len, scripts))
    return {
        "n": len(scripts),
        "max_tokens": rng.choice([longest, rng.randint(0, longest)]),
        "stop": rng.sample(STOPS, rng.choice([0, 0, 1, 3])),
        "skip_special_tokens": rng.random() < 0.8,
        "include_stop_str_in_output": rng.random() < 0.2,
        "return_token_ids": rng.random() < 0.3,
    }


def add_to(whole, part):
    """Text and lists are joined, as a client would."""
    for key, value in part.items():
        if key == "tool_calls":
            add_calls(whole.setdefault(key, []), value)
        elif isinstance(value, dict):
            whole[key] = add_to(whole.get(key) or {}, value)
        elif whole.get(key) is None:
            whole[key] = value
        elif value is not None and key != "index":
            whole[key] += value
    return whole


def add_calls(calls, deltas):
    for delta in deltas:
        index = delta.pop("index")
        assert ("id" in delta) == ("name" in delta["function"]) == (index == len(calls))
        if "id" in delta:
            calls.append({})
        assert index == len(calls) - 1
        add_to(calls[index], delta)


def joined(stream, count):
    choices = [{} for _ in range(count)]
    for chunk in stream.choices:
        choice = choices[chunk["index"]]
        assert not choice.get("finish_reason")
        add_to(choice, chunk)
    return choices


def comparable(choice):
    """Without the ids of calls, which are random, and without what is empty."""
    if isinstance(choice, list):
        return [comparable(item) for item in choice]
    if not isinstance(choice, dict):
        return choice
    kept = {"message" if k == "delta" else k: comparable(v) for k, v in choice.items() if k != "id"}
    return {key: value for key, value in kept.items() if value or value == 0}


def agreed_reply(ask, fields):
    plain = ask(**fields)
    assert plain.status == 200, plain.raw
    choices = plain.json["choices"]
    stream = ask(**fields, stream=True, stream_options={"include_usage": True})
    assert comparable(joined(stream, len(choices))) == comparable(choices), fields
    assert stream.events[-1]["usage"] == plain.json["usage"]
    return plain.json


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_for_completions(request, start_server, describe_engine, kind):
    server = start_server(describe_engine(request.getfixturevalue(kind), 1024))
    rng = random.Random(1)
    for _ in range(CASES):
        fields = random_case(server, rng) | {"prompt": ["é", "the a"][: rng.randint(1, 2)]}
        fields |= {"echo": rng.random() < 0.3, "logprobs": rng.choice([None, None, 0, 1])}
        reply = agreed_reply(server.complete, fields)
        if not (fields["echo"] or fields["include_stop_str_in_output"]):
            assert not any(stop in c["text"] for stop in fields["stop"] for c in reply["choices"])


@pytest.mark.slow
def test_for_chats_with_reasoning_and_calls(start_server, describe_engine):
    server = start_server(describe_engine(max_model_len=4096, chat_template=THINKING_TEMPLATE))
    rng, seen = random.Random(2), Counter()
    for _ in range(2 * CASES):
        fields = random_case(server, rng) | {"tools": TOOLS if rng.random() < 0.7 else None}
        fields |= {"logprobs": rng.random() < 0.3, "include_reasoning": rng.random() < 0.8}
        reply = agreed_reply(server.chat, fields)
        if fields["logprobs"]:
            entries = sum(len(choice["logprobs"]["content"]) for choice in reply["choices"])
            assert entries == reply["usage"]["completion_tokens"]
        for choice in reply["choices"]:
            message, reason = choice["message"], choice["finish_reason"]
            calls = len(message.get("tool_calls", []))
            assert reason in ("length", "tool_calls" if calls else "stop")
            assert message.get("reasoning") == message.get("reasoning_content")
            assert fields["include_reasoning"] or "reasoning" not in message
            seen.update([(reason, min(calls, 2)), "reasoning" in message])
    assert seen.keys() >= {True, ("tool_calls", 1), ("tool_calls", 2), ("length", 1), ("stop", 0)}
