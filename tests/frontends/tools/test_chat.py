"""Calls and reasoning as the official SDK sees them, from an engine that follows a script."""

import pytest

from support.dialects import (
    CLOCK,
    THE_TWO_CALLS,
    TWO_CALLS,
    WEATHER,
    engine_for,
    strict_client,
    tools,
)

BOTH = tools(WEATHER, CLOCK)
QUESTION = {"role": "user", "content": "Well?"}


@pytest.fixture
def start(start_server, describe_engine):
    def start(family, reply):
        server = start_server(engine_for(describe_engine, family))
        server.say(reply + "</s>")
        return server

    return start


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls]


def streamed(server, **fields):
    """The content, the reasoning, the calls and the finish reason."""
    choices = server.chat(stream=True, **fields).choices
    calls = []
    for part in [part for choice in choices for part in choice["delta"].get("tool_calls", ())]:
        if part["index"] == len(calls):
            assert part["id"]
            calls.append(part["function"])
        else:
            assert (part["index"], set(part)) == (len(calls) - 1, {"index", "function"})
            assert set(part["function"]) == {"arguments"}
            calls[-1]["arguments"] += part["function"]["arguments"]
    texts = ["".join(c["delta"].get(key, "") for c in choices) for key in ("content", "reasoning")]
    return *texts, calls, choices[-1]["finish_reason"]


def whole(server, **fields):
    choice = server.chat(**fields).choice
    message = choice["message"]
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return message["content"] or "", message.get("reasoning", ""), calls, choice["finish_reason"]


@pytest.mark.parametrize("family", TWO_CALLS)
def test_the_sdk_reads_two_calls_and_sends_them_back(start, family):
    server = start(family, TWO_CALLS[family])
    with strict_client(f"http://127.0.0.1:{server.port}") as client:
        chat = client.chat.completions
        ask = {"model": "", "messages": [QUESTION], "tools": tools(WEATHER, CLOCK, strict=True)}
        with chat.stream(**ask) as stream:
            done = [e for e in stream if e.type == "tool_calls.function.arguments.done"]
            choices = [*stream.get_final_completion().choices, *chat.create(**ask).choices]
        assert [event.parsed_arguments for event in done] == [{"city": "Köln"}, {}]
        assert choices[1].message.content is None
        for choice in choices:
            assert (calls_of(choice.message), choice.finish_reason) == (THE_TWO_CALLS, "tool_calls")
            ids = {call.id for call in choice.message.tool_calls}
            assert len(ids) == 2
            results = [{"role": "tool", "tool_call_id": id, "content": "Fine"} for id in ids]
            chat.create(**ask | {"messages": [QUESTION, choice.message, *results]})
            assert '{"city": "Köln"}' in server.last_prompt
            assert server.last_prompt.count("Fine") == 2


@pytest.mark.parametrize(
    ("family", "before"), [("thinker", "<think>Hm.</think>So. "), ("mistral", "")]
)
@pytest.mark.slow
def test_at_every_cut_the_stream_is_the_plain_reply_and_ends_in_length(start, family, before):
    reply = before + TWO_CALLS.get(family, TWO_CALLS["hermes"])
    server = start(family, reply)
    length = len(server.ids(reply))
    for cut in range(1, length + 2):
        ask = {"tools": BOTH, "max_tokens": cut}
        *_, calls, reason = plain = whole(server, **ask)
        assert streamed(server, **ask) == plain
        assert reason == ("length" if cut <= length else "tool_calls")
    assert [tuple(call.values()) for call in calls] == THE_TWO_CALLS


@pytest.mark.parametrize(("stop", "reason"), [("Köln", "length"), ("</tool_call>", "tool_calls")])
def test_a_stop_string_inside_a_call_does_not_make_it_seem_whole(start, stop, reason):
    server = start("hermes", TWO_CALLS["hermes"])
    assert server.chat(tools=BOTH, stop=stop).choice["finish_reason"] == reason


def test_a_call_that_was_cut_short_can_be_sent_back(start):
    server = start("hermes", '<tool_call>{"name": "weather", "arguments": {"ci')
    message = server.chat(tools=BOTH).choice["message"]
    assert server.chat(messages=[QUESTION, message, QUESTION], tools=BOTH).status == 200


def test_legacy_functions_get_a_function_call(start):
    server = start("hermes", TWO_CALLS["hermes"].partition("\n<tool_call>")[0])
    with strict_client(f"http://127.0.0.1:{server.port}") as client:
        ask = {"model": "", "messages": [QUESTION], "functions": [WEATHER]}
        with client.chat.completions.stream(**ask) as stream:
            replies = [stream.get_final_completion(), client.chat.completions.create(**ask)]
    for (choice,) in [reply.choices for reply in replies]:
        call = choice.message.function_call
        assert (call.name, call.arguments) == THE_TWO_CALLS[0]
        assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)


@pytest.mark.parametrize("fields", [{}, {"tools": BOTH, "tool_choice": "none"}])
def test_without_tools_and_tags_a_reply_is_left_as_it_is(start, fields):
    reply = f" <think>a</think>\n{TWO_CALLS['hermes']}\n"
    assert whole(start("hermes", reply), **fields) == (reply, "", [], "stop")


@pytest.mark.parametrize(
    ("family", "reply", "fields", "reasoning"),
    [
        ("thinker", "<think>\nHm.\n</think>\n\nYes.", {}, "Hm."),
        ("special thinker", "[THINK]Hm.[/THINK]Yes.", {}, "Hm."),
        ("opener", "Hm.\n</think>\n\nYes.", {}, "Hm."),
        ("thinker", "Yes.", {"chat_template_kwargs": {"enable_thinking": False}}, ""),
        (
            "thinker",
            "Hm.</think>Yes.",
            {
                "messages": [QUESTION, {"role": "assistant", "content": "<think>Well. "}],
                "continue_final_message": True,
            },
            "Hm.",
        ),
    ],
)
def test_reasoning_comes_apart_from_the_answer(start, family, reply, fields, reasoning):
    server = start(family, reply)
    assert whole(server, **fields) == streamed(server, **fields) == ("Yes.", reasoning, [], "stop")
