"""/v1/responses as the official SDK sees it, from an engine that follows a script."""

import json
import threading

import openai
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from hostless.ringbuf.records import End, Final
from support.dialects import CLOCK, THE_TWO_CALLS, TWO_CALLS, WEATHER, engine_for, strict_client

TOOLS = [{"type": "function", **function} for function in (WEATHER, CLOCK)]
EVERYTHING = f"<think>\nHm.\n</think>\n\nSo.\n{TWO_CALLS['hermes']}</s>"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def server(start_server, describe_engine):
    return start_server(engine_for(describe_engine, "thinker"))


@pytest.fixture
def responses(server):
    with strict_client(f"http://127.0.0.1:{server.port}") as client:
        yield client.responses


def post(server, **fields):
    return server.request("POST", "/v1/responses", {"input": "Hi", **fields})


def events_of(answer):
    lines = list(filter(None, answer.raw.decode().splitlines()))
    events = [json.loads(line.removeprefix("data: ")) for line in lines[1::2]]
    assert lines[::2] == [f"event: {event['type']}" for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def without_ids(items):
    return [{k: v for k, v in item.items() if k not in ("id", "call_id")} for item in items]


def test_a_response_is_the_chat_with_the_same_fields(server, responses):
    shared = {"temperature": 0.5, "top_p": 0.25}
    extra = {"top_k": 3, "seed": 0, "cache_salt": "s", "ignore_eos": True, "stop": None}
    response = responses.create(
        input="Hi", instructions="Be brief.", max_output_tokens=3, extra_body=extra, **shared
    )
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    usage = server.chat(messages=messages, max_tokens=3, **shared, **extra).json["usage"]
    ours, chat = server.fleet.requests
    assert ours == chat
    assert (response.output_text, response.temperature, response.top_p) == ("Hel", 0.5, 0.25)
    assert (response.usage.input_tokens, response.usage.output_tokens) == (
        usage["prompt_tokens"],
        3,
    )
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


def test_the_stream_has_every_typed_event_in_order(server):
    server.say(EVERYTHING)
    events = events_of(post(server, tools=TOOLS, stream=True))
    for event in events:
        EVENT.validate_python(event)
    kinds = [event["type"].removeprefix("response.") for event in events]

    def item(kind, with_part):
        inside = [f"{kind}.delta", f"{kind}.done"]
        inside = ["content_part.added", *inside, "content_part.done"] if with_part else inside
        return ["output_item.added", *inside, "output_item.done"]

    assert [kind for kind, after in zip(kinds, [*kinds[1:], ""], strict=True) if kind != after] == [
        "created",
        "in_progress",
        *item("reasoning_text", True),
        *item("output_text", True),
        *item("function_call_arguments", False) * 2,
        "completed",
    ]
    response = events[-1]["response"]
    assert response["output"] == [e["item"] for e in events if e["type"].endswith("item.done")]
    thought = len(server.ids("<think>\nHm.\n</think>"))
    assert response["usage"]["output_tokens_details"] == {"reasoning_tokens": thought}


@pytest.mark.slow
def test_at_every_cut_the_deltas_make_the_plain_response(server):
    server.say(EVERYTHING)
    for cut in range(len(server.ids(EVERYTHING))):
        plain = post(server, tools=TOOLS, max_output_tokens=cut).json
        events = events_of(post(server, tools=TOOLS, max_output_tokens=cut, stream=True))
        assert events[-1]["type"] == "response.incomplete"
        output = events[-1]["response"]["output"]
        assert without_ids(output) == without_ids(plain["output"])
        assert [i["status"] for i in output] == ["completed"] * (len(output) - 1) + ["incomplete"]
        for item in output:
            deltas = [e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"]]
            text = item["content"][0]["text"] if "content" in item else item["arguments"]
            assert "".join(deltas) == text


def test_our_own_items_come_back_as_one_turn_with_their_results(server, responses):
    server.say(EVERYTHING)
    with responses.stream(model="", input="Hi", tools=TOOLS) as stream:
        output = stream.get_final_response().output
    calls = [item for item in output if item.type == "function_call"]
    assert [(call.name, call.arguments) for call in calls] == THE_TWO_CALLS
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": result}
        for call, result in zip(
            calls, ["Rain", [{"type": "input_text", "text": "Noon"}]], strict=True
        )
    ]
    question = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    for items in (output, [item.model_dump() for item in output]):
        responses.create(input=[question, *items, *results], tools=TOOLS)
        assert server.last_prompt.partition("</tools>")[2] == (
            "<s>user\nHi</s><s>assistant\nthought: Hm.\nSo."
            + TWO_CALLS["hermes"].replace(">\n<", "><")
            + "</s><s>tool\nRain</s><s>tool\nNoon</s><s>assistant\n"
        )


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "function", "name": "weather"},
        {"type": "allowed_tools", "mode": "required", "tools": [TOOLS[0]]},
    ],
)
def test_a_choice_of_tool_is_enforced_and_repeated(server, responses, choice):
    server.say(TWO_CALLS["hermes"].partition("\n<tool_call>")[0] + "</s>")
    response = responses.create(input="Hi", tools=TOOLS, tool_choice=choice)
    assert server.fleet.requests[-1].masked
    assert response.to_dict()["tool_choice"] == choice
    server.say(TWO_CALLS["hermes"].partition("</tool_call>\n")[2] + "</s>")
    clock = post(server, tools=TOOLS, tool_choice=choice)
    assert clock.status == (200 if choice == "required" else 400)


def test_parse_gives_a_pydantic_model(server, responses):
    class Place(pydantic.BaseModel):
        city: str

    server.say('<think>Hm.</think>{"city": "Oslo"}</s>')
    assert responses.parse(input="Hi", text_format=Place).output_parsed == Place(city="Oslo")
    assert server.fleet.requests[-1].masked
    with responses.stream(model="", input="Hi", text_format=Place) as stream:
        assert stream.get_final_response().output_parsed == Place(city="Oslo")


def test_logprobs_are_those_of_the_message(server, responses):
    server.say("<think>Hm.</think>\nA é</s>")
    ask = {"input": "Hi", "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    logprobs = responses.create(**ask).output[1].content[0].logprobs
    assert bytes(byte for entry in logprobs for byte in entry.bytes).decode() == "A é"
    assert {len(entry.top_logprobs) for entry in logprobs} == {2}
    deltas = [e for e in responses.create(stream=True, **ask) if e.type.endswith("put_text.delta")]
    assert sum(len(event.logprobs) for event in deltas) == len(logprobs)


def test_text_cannot_forge_an_event(server):
    text = "a\n\nevent: error\ndata: {}\u2028\x85b"
    server.say(text + "</s>")
    events = events_of(post(server, stream=True, instructions=text))
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == text


def test_an_engine_that_fails_midway_gives_an_error_and_no_completion(server, responses):
    server.say("Hel", Final(End.LINK_LOST))
    *_, error, failed = map(EVENT.validate_python, events_of(post(server, stream=True)))
    assert (error.type, failed.type, failed.response.status) == (
        "error",
        "response.failed",
        "failed",
    )
    with pytest.raises(openai.APIError, match="LINK_LOST"):
        list(responses.create(input="Hi", stream=True))
    post(server).error(503)


def test_a_client_that_leaves_cancels_its_request(server, eventually):
    server.say("Hel", threading.Event())
    connection = server.send("POST", "/v1/responses", {"input": "Hi", "stream": True})
    assert connection.getresponse().readline() == b"event: response.created\n"
    assert server.fleet.open
    connection.close()
    eventually(lambda: not server.fleet.open)


def test_nulls_and_fields_about_storage_change_nothing(server):
    post(server, seed=1)
    nulls = dict.fromkeys(openai.types.responses.ResponseCreateParams.__args__[0].__annotations__)
    assert post(server, **nulls | {"input": "Hi", "seed": 1}).status == 200
    assert post(server, seed=1, store=True, background=False, user="u").json["store"] is False
    first, *others = server.fleet.requests
    assert others == [first] * 2
