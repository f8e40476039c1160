"""For any JSON body on any route, the answer is 2xx or 4xx and the engine lives."""

import http.client
import json
import random
from collections import Counter
from contextlib import closing
from copy import deepcopy
from urllib.parse import urlsplit

import pytest

from support.clients import text_of
from support.processes import Serve

pytestmark = pytest.mark.slow

CASES = 400
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, "b"]}}, "required": ["a"]}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": False}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
USER = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
HISTORY = [
    USER,
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "r"},
    {"role": "tool", "tool_call_id": "c", "content": "1"},
]
SAMPLING = {
    "temperature": 0.5,
    "top_p": 0.5,
    "top_k": 2,
    "min_p": 0.1,
    "seed": 1,
    "stream": True,
    "repetition_penalty": 1.5,
    "presence_penalty": 1,
    "frequency_penalty": 1,
    "min_tokens": 1,
    "logit_bias": {"5": 1},
    "stop": ["a"],
    "stop_token_ids": [5],
    "ignore_eos": True,
    "cache_salt": "s",
    "model": "m",
}
REPLY = SAMPLING | {
    "n": 2,
    "best_of": 1,
    "max_completion_tokens": 2,
    "add_special_tokens": False,
    "skip_special_tokens": False,
    "include_stop_str_in_output": True,
    "return_token_ids": True,
    "truncate_prompt_tokens": 3,
    "truncation_side": "right",
    "return_tokens_as_token_ids": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    "structured_outputs": {"choice": ["a", "b"]},
    "guided_regex": "a+",
}
CONVERSATION = {
    "messages": HISTORY,
    "continue_final_message": True,
    "add_generation_prompt": False,
    "chat_template_kwargs": {"a": 1},
    "documents": [],
    "reasoning_effort": "none",
    "tools": [{"type": "function", "function": FUNCTION}],
    "functions": [FUNCTION],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "function_call": "auto",
    "parallel_tool_calls": False,
}
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "1"},
]
# For each route, the fields of a good request, and good values of those that it may add.
ROUTES = {
    "/v1/chat/completions": (
        {"messages": [USER], "max_tokens": 2},
        REPLY | CONVERSATION | {"logprobs": True, "top_logprobs": 0, "include_reasoning": False},
    ),
    "/v1/completions": (
        {"prompt": "Hi", "max_tokens": 2},
        REPLY | {"prompt": ["a", [5, 6]], "echo": True, "logprobs": 1},
    ),
    "/v1/responses": (
        {"input": "Hi", "max_output_tokens": 2},
        SAMPLING
        | {"input": ITEMS, "instructions": "i", "tools": [{"type": "function", **FUNCTION}]}
        | {"text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}}
        | {"tool_choice": "auto", "reasoning": {"effort": "none"}, "metadata": {"a": "b"}},
    ),
    "/tokenize": ({"messages": [USER]}, CONVERSATION | {"prompt": "a", "return_token_strs": True}),
    "/detokenize": ({"tokens": [5, 6]}, {"model": "m"}),
}
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 3, 0.5, 1e-50, 3e38, 1e300, 2**32, 2**63, 2**64, 10**400),
    *(float("nan"), float("-inf"), "", " ", "a", "\0", "\ud83d", "😀", "none", "required", "user"),
    *([], [[]], [None], [""], [0], [-1], [[1], "a"], [{}], {}, {"": None}, {"type": []}, [USER]),
]


def places(value):
    """Each (container, key) within it."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def random_body(rng, required, optional):
    added = rng.sample(sorted(optional), min(len(optional), rng.randrange(5)))
    body = deepcopy(required | {name: optional[name] for name in added})
    for _ in range(rng.choice([0, 1, 1, 2])):
        container, key = rng.choice(list(places(body)))
        container[key] = deepcopy(rng.choice(ODD_VALUES))
    return body


@pytest.fixture(scope="module")
def serve(tiny_model):
    with Serve(tiny_model, "--served-model-name", "m", "--max-model-len", "768") as serve:
        yield serve


@pytest.mark.parametrize("path", ROUTES)
def test_the_answer_is_2xx_or_4xx_and_the_engine_lives(serve, path):
    rng, statuses = random.Random(path), Counter()
    before = text_of(serve, temperature=0)
    with closing(http.client.HTTPConnection(urlsplit(serve.url).netloc, timeout=60)) as connection:
        for case in range(CASES):
            body = ODD_VALUES[case] if case < len(ODD_VALUES) else random_body(rng, *ROUTES[path])
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            answer = response.read().decode()
            statuses[response.status] += 1
            assert response.status in (200, 400, 404), (body, answer)
            assert "server_error" not in answer, (body, answer)
            if response.headers["Content-Type"] == "application/json":
                json.loads(answer, parse_constant=pytest.fail)
    assert min(statuses[200], statuses[400]) > CASES / 10
    assert text_of(serve, temperature=0) == before
    assert "Traceback" not in serve.output()
