"""Tools, earlier calls and their results reach the prompt, whatever the template."""

import json
import re

import pytest
from msgspec.structs import replace

from hostless.frontends.api_error import ApiError
from hostless.frontends.jobs import JobBuilder
from hostless.frontends.tools.dialect import Dialect
from hostless.frontends.tools.offer import MAX_TOOLS
from support.dialects import (
    CLOCK,
    SPECIAL_TOKENS,
    TEMPLATES,
    THE_TWO_CALLS,
    TWO_CALLS,
    WEATHER,
    dialect,
    engine_for,
    parse,
    tagged_tokenizer,
    tagged_vocabulary,
    tools,
)

BOTH = tools(WEATHER, CLOCK)
QUESTION = {"role": "user", "content": "Well?"}


def history(ids, arguments=str, calls=THE_TWO_CALLS):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments(text)}}
        for id, (name, text) in zip(ids, calls, strict=False)
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": f"result {len(id)}"} for id in ids]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": made}, *results]


@pytest.fixture
def prompt_ids(describe_engine):
    def build(family, messages=(QUESTION,), template=None, **fields):
        engine = engine_for(describe_engine, family)
        jobs = JobBuilder(engine.text, ["m"], template)
        job = jobs.chat({"messages": list(messages), **fields}, engine.limits)
        return list(job.prompts[0].request.prompt)

    return build


@pytest.fixture
def prompt(prompt_ids):
    return lambda *a, **k: tagged_tokenizer().decode(prompt_ids(*a, **k), skip_special_tokens=False)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["hermes", "llama", "mistral", "newer mistral"])
def test_a_prompt_with_tools_has_the_ids_that_transformers_gives(prompt_ids, family):
    from transformers import PreTrainedTokenizerFast

    oracle = PreTrainedTokenizerFast(tokenizer_object=tagged_tokenizer(), **SPECIAL_TOKENS)
    ids = ["abcDEF123"] if family == "llama" else ["abcDEF123", "abcDEF456"]
    expected = oracle.apply_chat_template(
        history(ids, json.loads),
        tools=BOTH,
        chat_template=TEMPLATES[family],
        add_generation_prompt=True,
        return_dict=False,
    )
    assert prompt_ids(family, history(ids), tools=BOTH) == expected


@pytest.mark.parametrize(
    ("tool_template", "given", "fields", "as_in"),
    [
        (TEMPLATES["mistral"], None, {"tools": BOTH}, "mistral"),
        (TEMPLATES["mistral"], None, {}, "plain"),
        (TEMPLATES["mistral"], None, {"tools": BOTH, "tool_choice": "none"}, "plain"),
        (TEMPLATES["mistral"], TEMPLATES["hermes"], {"tools": BOTH}, "hermes"),
        ("{% for tool in tools %}Action: {{ tool }}{% endfor %}", None, {"tools": BOTH}, "plain"),
        (TEMPLATES["mistral"] + "{% if %}", None, {"tools": BOTH}, "plain"),
    ],
    ids=["tools", "no tools", "declined", "replaced", "unknown format", "broken"],
)
def test_the_tool_use_template_serves_requests_with_tools(
    describe_engine, prompt_ids, tool_template, given, fields, as_in
):
    engine = engine_for(describe_engine, "plain")
    jobs = JobBuilder(replace(engine.text, tool_template=tool_template), ["m"], given)
    job = jobs.chat({"messages": [QUESTION], **fields}, engine.limits)
    assert job.prompts[0].request.prompt == prompt_ids(as_in, **fields)
    if job.new_parser:
        assert parse(job.new_parser, [TWO_CALLS[as_in]]) == ("", "", THE_TWO_CALLS)


def test_a_template_that_ignores_tools_is_given_them_as_text(prompt):
    messages = [{"role": "system", "content": "Be brief."}, *history(["a", "bb"]), QUESTION]
    system, _, calls, results, _ = prompt("plain", messages, tools=BOTH).split("</s>")
    assert system.startswith("<s>system\nBe brief.\n\n")
    assert all(json.dumps(tool, ensure_ascii=False) in system for tool in BOTH)
    make_parser = dialect("plain").plan({"tools": BOTH}, None).parser("")
    assert parse(make_parser, [calls]) == ("", "<s>assistant", THE_TWO_CALLS)
    assert results == (
        "<s>user\n<tool_response>\nresult 1\n</tool_response>\n"
        "<tool_response>\nresult 2\n</tool_response>\nWell?"
    )


def test_a_request_that_offers_no_tools_gets_the_templates_own_prompt(prompt):
    assert "<tool_" not in prompt("plain", history(["a"]))


def test_a_template_that_refuses_system_messages_gets_the_tools_from_the_user(prompt):
    fussy = "{% if messages[0].role != 'user' %}{{ raise_exception('No.') }}{% endif %}"
    text = prompt("plain", template=fussy + TEMPLATES["plain"], tools=BOTH)
    assert re.fullmatch(r"<s>user\n.*Today's weather.*\n\nWell\?</s><s>", text, re.DOTALL)


@pytest.mark.parametrize("family", ["hermes", "plain"])
def test_tool_choice_none_leaves_the_tools_out(prompt, family):
    assert prompt(family, tools=BOTH, tool_choice="none") == prompt(family)
    assert prompt(family, functions=[WEATHER], function_call="none") == prompt(family)
    assert dialect(family).plan({"tools": BOTH, "tool_choice": "none"}, None).parser("") is None


@pytest.mark.parametrize("family", ["mistral", "newer mistral"])
def test_any_id_becomes_one_that_mistral_takes_and_still_pairs_up(prompt, family):
    messages = history(["call_0123456789abcdef", "é-3456789"])
    text = prompt(family, messages, tools=BOTH)
    made = re.findall(r'(?:"id": "|\[CALL_ID\])(\w{9})', text)
    assert re.findall(r"\[RESULT (\w+)\]", text) == made
    assert len(set(made)) == 2
    assert prompt(family, [*messages, QUESTION], tools=BOTH).startswith(text)


def test_legacy_calls_and_results_pair_up_too(prompt):
    call = {"role": "assistant", "function_call": {"name": "clock", "arguments": "{}"}}
    messages = [QUESTION, call, {"role": "function", "name": "clock", "content": "noon"}]
    assert re.search(
        r'"(\w{9})"}]\[RESULT \1\]noon', prompt("mistral", messages, functions=[CLOCK])
    )


@pytest.mark.parametrize("ids", [("a", "bb"), ("a", "a")])
def test_llama_is_shown_parallel_calls_one_at_a_time(prompt, ids):
    turns = prompt("llama", history(ids), tools=BOTH).split("<|start_header_id|>")[2:-1]
    assert sorted(turns) == sorted(
        [f'assistant\n{{"name": "{name}", "parameters": {text}}}' for name, text in THE_TWO_CALLS]
        + [f"tool\nresult {len(id)}" for id in ids]
    )
    if ids[0] != ids[1]:
        assert [turn[:4] for turn in turns] == ["assi", "tool"] * 2


@pytest.mark.parametrize(
    "template",
    [
        """{% if tools %}<tool_call><function=f>"arguments"{% endif %}{{ m.tool_calls }}""",
        """{% set about = "tools" %}{# tools #}<tool_call>{"arguments": 1}""",
    ],
)
def test_a_template_that_asks_for_no_known_format_is_not_given_the_tools(template):
    plan = Dialect.of(template, tagged_vocabulary()).plan({"tools": BOTH}, None)
    assert plan.template_tools is None
    assert "Today's weather" in plan.conversation([QUESTION])[0]["content"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": {}}, "tools"),
        ({"tools": tools(CLOCK) * (MAX_TOOLS + 1)}, "tools"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": tools(CLOCK, name="")}, "tools[0].function.name"),
        ({"tools": tools(CLOCK, name='a"b')}, "tools[0].function.name"),
        ({"tools": tools(CLOCK, name="a" * 257)}, "tools[0].function.name"),
        ({"tools": tools(CLOCK, WEATHER, name="f")}, "tools[1].function.name"),
        ({"tools": tools(CLOCK, parameters=[])}, "tools[0].function.parameters"),
        (
            {"tools": tools(CLOCK, parameters={"type": "string"}, strict=True)},
            "tools[0].function.parameters",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": BOTH, "tool_choice": "sometimes"}, "tool_choice"),
        ({"tools": tools(CLOCK), "tool_choice": tools(WEATHER)[0]}, "tool_choice"),
        ({"tools": BOTH, "tool_choice": {"type": "allowed_tools"}}, "tool_choice.allowed_tools"),
        ({"functions": [CLOCK], "function_call": {"name": "f"}}, "function_call"),
        ({"functions": [CLOCK], "tools": BOTH}, "functions"),
    ],
)
def test_a_bad_tool_field_is_refused_by_name(prompt, fields, param):
    with pytest.raises(ApiError) as refusal:
        prompt("hermes", **fields)
    assert (refusal.value.status, refusal.value.param) == (400, param)


def test_nulls_in_a_tool_mean_absent(prompt):
    nulls = tools(CLOCK, description=None, parameters=None, strict=None)
    assert prompt("hermes", tools=nulls, tool_choice=None) == prompt("hermes", tools=tools(CLOCK))


@pytest.mark.parametrize("family", ["llama", "mistral", "plain"])
@pytest.mark.parametrize("role", ["system", "user", "tool", "function"])
def test_calls_in_a_message_of_any_role_make_a_prompt(prompt_ids, family, role):
    calls = history(["a", "bb"])[1]
    assert prompt_ids(family, [QUESTION, calls | {"role": role}], tools=BOTH)
