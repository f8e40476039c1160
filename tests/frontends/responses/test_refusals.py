from support.dialects import CLOCK

TOOL = {"type": "function", **CLOCK}
REFUSED = [
    ({"previous_response_id": "resp_1"}, "previous_response_id"),
    ({"background": True}, "background"),
    ({"conversation": {"id": "c"}}, "conversation"),
    ({"truncation": "auto"}, "truncation"),
    ({"n": 2}, "n"),
    ({"max_tokens": 2}, "max_tokens"),
    ({"tools": [TOOL, {"type": "web_search"}]}, "tools[1].type"),
    ({"tools": [{"type": "function", "function": CLOCK}]}, "tools[0].name"),
    ({"tools": [{"type": "function", "name": "[]"}]}, "tools[0].name"),
    ({"tools": [TOOL], "tool_choice": {"type": "file_search"}}, "tool_choice.type"),
    ({"input": None}, "input"),
    ({"input": []}, "input"),
    ({"input": "x" * 5000}, "input"),
    ({"input": [{"type": "item_reference", "id": "m"}]}, "input[0].type"),
    ({"input": [{"role": "user"}]}, "input[0].content"),
    (
        {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
        "input[0].content[0].type",
    ),
    ({"input": [{"type": "function_call_output", "output": ""}]}, "input[0].call_id"),
    ({"max_output_tokens": 10**6}, "max_output_tokens"),
    ({"text": {"format": {"type": "json_schema", "schema": {"enum": []}}}}, "text.format.schema"),
    ({"text": {"verbosity": "low"}}, "text.verbosity"),
    ({"temperature": -1}, "temperature"),
]


def test_what_cannot_be_honoured_is_refused_by_its_own_name(server):
    for fields, param in REFUSED:
        error = server.request("POST", "/v1/responses", {"input": "Hi", **fields}).error(400)
        assert error["param"] == param, error
        assert f"`{param}`" in error["message"]
    assert not server.fleet.requests
