"""A real model, whose template knows nothing of tools, driven by the official SDK."""

from typing import Literal

import openai
import pydantic
import pytest

from support.dialects import strict_client
from support.processes import Serve

pytestmark = pytest.mark.slow

QUESTION = {"role": "user", "content": "What is the temperature in Oslo?"}
RESULT = "It is 17 degrees in Oslo."
GREEDY = {"model": "", "temperature": 0}


class Temperature(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]


@pytest.fixture(scope="module")
def client(smol_model):
    with Serve(smol_model, "--max-model-len", 1024) as server, strict_client(server.url) as client:
        yield client


def test_a_tool_calling_loop_runs_to_its_end(client):
    ask = GREEDY | {"tools": [openai.pydantic_function_tool(Temperature)], "max_tokens": 60}
    messages, asked = [QUESTION], []
    for choice in ("required", "auto", "auto"):
        reply = client.chat.completions.parse(
            messages=messages, tool_choice=choice, parallel_tool_calls=False, **ask
        ).choices[0]
        if reply.finish_reason != "tool_calls":
            break
        (call,) = reply.message.tool_calls
        asked.append(call.function.parsed_arguments)
        messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    assert asked[0] == Temperature(city="Oslo")
    assert reply.finish_reason == "stop"
    assert "17" in reply.message.content


def test_a_named_function_is_called_through_responses(client):
    with client.responses.stream(
        input=[QUESTION],
        tools=[openai.pydantic_function_tool(Temperature)],
        tool_choice={"type": "function", "name": "Temperature"},
        max_output_tokens=60,
        **GREEDY,
    ) as stream:
        (call,) = stream.get_final_response().output
    assert call.parsed_arguments == Temperature(city="Oslo")
