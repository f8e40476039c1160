import json
import random

import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.jobs import JobBuilder
from hostless.frontends.responses.translation import translate
from support.dialects import CLOCK, WEATHER, engine_for, tools

CALL = {"name": "clock", "arguments": "{}"}
RESPONSE = {
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "a", **CALL},
        {"type": "function_call_output", "call_id": "a", "output": "Noon"},
    ],
    "instructions": "Be brief.",
    "tools": [{"type": "function", "strict": True, **WEATHER}],
    "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "weather"}]},
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
}
CHAT = {
    "messages": [
        {"role": "assistant", "tool_calls": [{"id": "a", "function": CALL}, {"function": CALL}]},
        {"role": "tool", "tool_call_id": "a", "content": "Noon"},
        {"role": "function", "name": "clock", "content": "Noon"},
    ],
    "tools": tools(WEATHER, CLOCK),
    "tool_choice": tools(CLOCK)[0],
    "functions": [],
    "function_call": "auto",
    "continue_final_message": False,
}
ODD_VALUES = [None, True, 0, 1.5, "", "none", "required", "function", [], [[]], [{}], {}, {"a": []}]


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places(node[key])


@pytest.mark.parametrize("family", ["thinker", "llama", "mistral", "plain"])
def test_a_body_with_odd_values_anywhere_makes_a_job_or_a_400(describe_engine, family):
    engine = engine_for(describe_engine, family)
    jobs, rng, outcomes = JobBuilder(engine.text, ["m"]), random.Random(family), set()
    for good in [RESPONSE, CHAT] * 250:
        body = json.loads(json.dumps(good))
        for node, key in rng.sample(list(places(body)), rng.randint(1, 2)):
            node[key] = rng.choice(ODD_VALUES)
        try:
            jobs.chat(body if good is CHAT else translate(body).chat, engine.limits)
            outcomes.add((good is CHAT, 200))
        except ApiError as error:
            outcomes.add((good is CHAT, error.status))
    assert outcomes == {(is_chat, status) for is_chat in (True, False) for status in (200, 400)}
