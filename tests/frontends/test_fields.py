import json
import math
import struct
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostless.frontends import unsupported
from hostless.frontends.api_error import ApiError
from hostless.frontends.fields import ChatFields, CompletionFields, ConversationFields, Message
from hostless.frontends.jobs import JobBuilder
from hostless.frontends.json_body import parse_body
from hostless.ringbuf.records import MAX_LOGIT_BIASES, MAX_STOP_IDS, MAX_TOP_LOGPROBS, Sampling

VOCAB = 267
USER = {"role": "user", "content": "Hi"}
TOOL = {"type": "function", "function": {"name": "f"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def jobs_of(engine):
    builder = JobBuilder(engine.text, ["m"])
    return SimpleNamespace(
        chat=partial(builder.chat, limits=engine.limits),
        completion=partial(builder.completion, limits=engine.limits),
    )


@pytest.fixture(scope="module")
def jobs(describe_engine):
    engine = describe_engine()
    assert engine.limits.vocab_size == VOCAB
    return jobs_of(engine)


def chat(jobs, **fields):
    return jobs.chat({"messages": [USER], **fields})


def complete(jobs, **fields):
    return jobs.completion({"prompt": "Hi", **fields})


def refusal(route, jobs, **fields):
    with pytest.raises(ApiError) as caught:
        route(jobs, **fields)
    assert caught.value.status == 400
    assert f"`{caught.value.param}`" in str(caught.value)
    return caught.value


BAD_VALUES = {
    "model": [5],
    "temperature": [-0.1, "hot", math.nan, math.inf, 1e39, 10**400, True],
    "top_p": [0, 1.01, math.nan],
    "top_k": [-2, 1.5],
    "min_p": [-0.1, 1.1],
    "repetition_penalty": [0, -1, 1e39],
    "presence_penalty": [2.1],
    "frequency_penalty": [-2.1],
    "seed": [2**64, -(2**63) - 1, "1"],
    "max_tokens": [-1, 2**32, 1.5, True],
    "max_completion_tokens": [-1, 2**64],
    "min_tokens": [-1, 2**32],
    "logit_bias": [
        *({str(id): 1} for id in (-1, VOCAB, 2**32, "the", "1.5", "٣")),
        {"1": 101},
        {"1": math.nan},
        {str(id): 1 for id in range(MAX_LOGIT_BIASES + 1)},
        [1],
    ],
    "stop_token_ids": [[-1], [VOCAB], [2**32], list(range(MAX_STOP_IDS - 1)), 1],
    "stop": [5, ["x"] * 65, "x" * 1025],
    "stream": ["yes"],
    "stream_options": [True],
    "cache_salt": [1, "x" * 1025],
    "n": [129, 0, 1.5],
    "best_of": [2],
    "skip_special_tokens": ["no"],
    "truncate_prompt_tokens": [0, -2, 2**64],
    "truncation_side": ["middle"],
    "prompt_logprobs": [1],
    "bad_words": [["a"]],
}


@pytest.mark.parametrize("route", [chat, complete])
@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_refused_by_name(jobs, route, name):
    for value in BAD_VALUES[name]:
        assert refusal(route, jobs, **{name: value}).param == name


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        (chat, {"messages": None}, "messages"),
        (chat, {"messages": []}, "messages"),
        (chat, {"messages": ["Hi"]}, "messages[0]"),
        (chat, {"messages": [USER, {"content": "x"}]}, "messages[1].role"),
        (chat, {"messages": [{"role": "x - at `$.y`", "content": "x"}]}, "messages[0].role"),
        (chat, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (chat, {"messages": [USER | {"content": [IMAGE]}]}, "messages[0].content[0].type"),
        (chat, {"messages": [USER | {"content": [{}]}]}, "messages[0].content[0].text"),
        (chat, {"tool_choice": "required"}, "tool_choice"),
        (chat, {"top_logprobs": 2}, "top_logprobs"),
        (chat, {"logprobs": True, "top_logprobs": MAX_TOP_LOGPROBS + 1}, "top_logprobs"),
        (chat, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (complete, {"prompt": None}, "prompt"),
        (complete, {"prompt": []}, "prompt"),
        (complete, {"prompt": [[]]}, "prompt"),
        (complete, {"prompt": [[1], []]}, "prompt[1]"),
        (complete, {"prompt": ["a", [1, VOCAB]]}, "prompt[1]"),
        (complete, {"prompt": ["a"] * 17, "n": 128}, "prompt"),
        (complete, {"prompt": [[1] * 400] * 8, "n": 128, "echo": True}, "prompt"),
        (complete, {"prompt": [1, "b"]}, "prompt"),
        (complete, {"prompt": [1, VOCAB]}, "prompt"),
        (complete, {"prompt": [[-1]]}, "prompt"),
        (complete, {"logprobs": MAX_TOP_LOGPROBS + 1}, "logprobs"),
        (complete, {"suffix": "x"}, "suffix"),
        (complete, {"min_tokens": 5, "max_tokens": 4}, "min_tokens"),
    ],
)
def test_a_bad_field_of_one_route_is_refused_by_name(jobs, route, fields, param):
    assert refusal(route, jobs, **fields).param == param


@pytest.mark.parametrize(
    ("route", "shape", "refused"),
    [
        (chat, ChatFields, unsupported.IN_CHAT),
        (complete, CompletionFields, unsupported.IN_COMPLETIONS),
    ],
)
def test_nulls_neutral_values_and_harmless_fields_change_nothing(jobs, route, shape, refused):
    plain = route(jobs, seed=1)
    optional = {*shape.__struct_fields__, *ConversationFields.__struct_fields__, *refused}
    optional |= {"tools", "tool_choice", "parallel_tool_calls", "response_format", "guided_json"}
    optional -= {"messages", "prompt", "seed"}
    assert route(jobs, seed=1, **dict.fromkeys(optional)) == plain
    for name, values in refused.items():
        for value in values:
            assert route(jobs, seed=1, **{name: value}) == plain
    harmless = {"user": "u", "metadata": {"a": "b"}, "store": True, "stream_options": {}}
    harmless["ec_transfer_params"] = {"a": 1}
    assert route(jobs, seed=1, stop="", logprobs=False, **harmless) == plain


def test_nulls_in_a_message_and_tools_that_may_not_be_called_change_nothing(jobs):
    plain = chat(jobs, seed=1)
    assert chat(jobs, seed=1, messages=[dict.fromkeys(Message.__struct_fields__) | USER]) == plain
    assert chat(jobs, seed=1, tools=[TOOL], tool_choice="none") == plain


def test_sampling_fields_reach_the_request(jobs):
    values = {"temperature": 0.5, "top_k": 7, "top_p": 0.9, "min_p": 0.1, "min_tokens": 2}
    values |= {"repetition_penalty": 1.1, "presence_penalty": -1, "frequency_penalty": 2, "seed": 3}
    request = complete(jobs, **values, logprobs=0, logit_bias={"5": -100}).prompts[0].request
    assert request.sampling == Sampling(**values, logprobs=0)
    assert request.logit_bias == {5: -100}
    assert {complete(jobs, top_k=k).prompts[0].request.sampling.top_k for k in (-1, 0, 2**70)} == {
        0
    }


def test_zero_and_negative_seeds_are_seeds_and_a_missing_one_is_drawn(jobs):
    assert chat(jobs, seed=0).prompts[0].request.sampling.seed == 0
    assert chat(jobs, seed=-1).prompts[0].request.sampling.seed == 2**64 - 1
    assert len({chat(jobs).prompts[0].request.sampling.seed for _ in range(5)}) == 5


def test_the_models_defaults_apply_unless_overridden_or_invalid(describe_engine):
    defaults = {"temperature": 0.6, "top_k": 20, "top_p": 7}
    jobs = jobs_of(describe_engine(sampling_defaults=defaults))
    sampling = chat(jobs, temperature=None, top_k=0).prompts[0].request.sampling
    assert (sampling.temperature, sampling.top_k, sampling.top_p) == (0.6, 0, 1)


def test_each_salt_is_a_tenant(jobs):
    tenants = [
        chat(jobs, cache_salt=salt).prompts[0].request.tenant for salt in (None, "a", "b", "a")
    ]
    assert len(set(tenants)) == 3
    assert tenants[1] == tenants[3]


@pytest.mark.parametrize("route", [chat, complete])
def test_max_completion_tokens_wins(jobs, route):
    assert route(jobs, max_completion_tokens=3.0).prompts[0].request.max_tokens == 3
    assert route(jobs, max_completion_tokens=0, max_tokens=9999).prompts[0].request.max_tokens == 0


def test_without_max_tokens_a_chat_gets_the_room_left_and_a_completion_16(jobs):
    request = chat(jobs).prompts[0].request
    assert len(request.prompt) + request.max_tokens == 512
    assert complete(jobs).prompts[0].request.max_tokens == 16
    assert complete(jobs, prompt=[1] * 509).prompts[0].request.max_tokens == 3
    assert refusal(complete, jobs, prompt=[1] * 512).param == "prompt"


@pytest.mark.parametrize(
    ("limit", "flag"),
    [("max_model_len", "--max-model-len"), ("kv_cache_tokens", "--kv-cache-tokens")],
)
def test_one_token_too_many_is_refused_with_the_counts_and_the_flag(describe_engine, limit, flag):
    jobs = jobs_of(describe_engine(**{limit: 100}))
    assert complete(jobs, prompt=[1] * 90, max_tokens=10).prompts[0].request.max_tokens == 10
    assert complete(jobs, prompt=[1] * 100, max_tokens=0).prompts[0].request.max_tokens == 0
    for prompt, reply, param in [(90, 11, "max_tokens"), (101, 0, "prompt")]:
        error = refusal(complete, jobs, prompt=[1] * prompt, max_tokens=reply)
        assert (error.param, error.code) == (param, "context_length_exceeded")
        assert all(word in str(error) for word in ("101", "100", str(prompt), flag))


def test_a_hopeless_prompt_is_refused_without_tokenizing_it(jobs):
    assert "at least" in str(refusal(complete, jobs, prompt="x" * 10_000_000))


def test_a_prompt_may_be_text_or_ids_alone_or_in_a_list(jobs, byte_level):
    ids = byte_level.encode("Hi").ids
    for prompt in ("Hi", ["Hi"], ids, [ids]):
        assert complete(jobs, prompt=prompt).prompts[0].request.prompt == ids


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


EDGES = [0, 1, -1, 2, 0.5, 1e-50, 1e-40, 3e38, 1e300, 2**32, 2**64, 10**400, "1", "user", "\ud83d"]
KEYS = ["1", "999", "role", "content", "type", "text", "function", "name", "include_usage"]
values = st.recursive(
    st.sampled_from(EDGES) | st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)
names = st.sampled_from(
    sorted({*ChatFields.__struct_fields__, "prompt", "echo", "messages", "tools"})
)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    st.sampled_from([chat, complete]),
    st.dictionaries(names, st.sampled_from(EDGES) | values, max_size=2),
)
def test_any_body_is_refused_or_in_range_for_the_ring(jobs, route, body):
    try:
        request = route(jobs, **parse_body(json.dumps(body).encode())).prompts[0].request
    except ApiError as error:
        request = error
    if isinstance(request, ApiError):
        assert request.status in (400, 404)
        assert f"`{request.param}`".encode() in str(request).encode()
        return
    sampling = request.sampling
    assert 0 < len(request.prompt) <= 512 - request.max_tokens
    assert all(0 <= id < VOCAB for id in [*request.prompt, *request.stop_ids, *request.logit_bias])
    assert 0 <= sampling.min_tokens <= request.max_tokens
    assert 0 <= sampling.seed < 2**64
    assert 0 <= sampling.top_k < 2**32
    assert 0 <= float32(sampling.temperature) < math.inf
    assert 0 < float32(sampling.top_p) <= 1
    assert 0 < float32(sampling.repetition_penalty) < math.inf


def test_values_too_small_for_float32_stay_positive(jobs):
    sampling = chat(jobs, top_p=1e-60, repetition_penalty=1e-60).prompts[0].request.sampling
    assert float32(sampling.top_p) > 0
    assert float32(sampling.repetition_penalty) > 0
