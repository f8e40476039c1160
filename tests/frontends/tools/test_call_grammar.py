"""The real grammars, held against replies and against walks through their masks."""

import asyncio
import json
import random

import jsonschema
import numpy as np
import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import Grammars, GrammarSpec
from support.dialects import (
    CLOCK,
    TWO_CALLS,
    WEATHER,
    dialect,
    parse,
    tagged_tokenizer,
    tagged_vocabulary,
    tools,
)

END = tagged_tokenizer().token_to_id("</s>")
BOTH, STRICT = tools(WEATHER, CLOCK), tools(WEATHER, CLOCK, strict=True)
NAMED = {"type": "function", "function": {"name": "weather"}}
PERSON = {
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name"],
    "additionalProperties": False,
    "type": "object",
}
ONE_CALL = {
    "hermes": TWO_CALLS["hermes"].partition("\n<tool_call>")[0],
    "llama": TWO_CALLS["llama"].partition(";")[0],
    "mistral": TWO_CALLS["mistral"].partition(', {"name')[0] + "]",
    "newer mistral": TWO_CALLS["newer mistral"].rpartition("[TOOL_CALLS]")[0],
}
each_family = pytest.mark.parametrize("family", ONE_CALL)


class Masks:
    """A ticket whose masks say which tokens may come."""

    def __init__(self, grammar):
        self.guide = grammar.guide(self, 0, [END], pytest.fail)
        self.length = 0

    def write_mask(self, position, bits):
        self.position = position
        self.allowed = np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little").nonzero()[0]

    async def next(self):
        async with asyncio.timeout(30):
            while getattr(self, "position", None) != self.length:
                await asyncio.sleep(0.001)
        return self.allowed

    def add(self, id):
        self.length += 1
        self.guide.advance(id)


class Constraint:
    def __init__(self, runner, grammar, make_parser):
        self._run, self._grammar, self.make_parser = runner.run, grammar, make_parser

    def allows(self, text):
        async def follow():
            masks = Masks(self._grammar)
            for id in tagged_vocabulary().encode(text, add_special_tokens=False):
                if id not in await masks.next():
                    return False
                masks.add(id)
            return END in await masks.next()

        return self._run(follow())

    def walk(self, rng):
        async def draw():
            masks, ids = Masks(self._grammar), []
            while (id := int(rng.choice(await masks.next()))) != END:
                masks.add(id)
                ids.append(id)
            return tagged_tokenizer().decode(ids, skip_special_tokens=False)

        return self._run(draw())


@pytest.fixture(scope="module")
def constrain():
    grammars = Grammars(tagged_vocabulary(), tagged_tokenizer().get_vocab_size())

    def build(family, answer=None, prompt="", **fields):
        plan = dialect(family).plan(fields, answer)
        grammar = runner.run(grammars.compile(plan.grammar(prompt)))
        return Constraint(runner, grammar, plan.parser(prompt))

    with asyncio.Runner() as runner:
        yield build
        grammars.close()


@each_family
def test_required_allows_only_good_calls(constrain, family):
    required = constrain(family, tools=BOTH, tool_choice="required")
    assert required.allows(ONE_CALL[family])
    assert required.allows(TWO_CALLS[family])
    for bad in ("", "Hi", ONE_CALL[family] + "Hi", ONE_CALL[family].replace("Köln", "Rome")):
        assert not required.allows(bad)


@each_family
@pytest.mark.parametrize(
    "fields",
    [
        {"tools": BOTH, "tool_choice": NAMED},
        {"tools": BOTH, "tool_choice": "required", "parallel_tool_calls": False},
        {"tools": BOTH, "parallel_tool_calls": False},
        {"functions": [WEATHER, CLOCK]},
    ],
)
def test_one_call_is_all_that_some_requests_allow(constrain, family, fields):
    single = constrain(family, **fields)
    assert single.allows(ONE_CALL[family])
    assert not single.allows(TWO_CALLS[family])


@each_family
def test_strict_under_auto_leaves_text_free_and_holds_calls(constrain, family):
    auto = constrain(family, tools=STRICT)
    mark = "<|python_tag|>" if family == "llama" else ""
    for good in ("", "A <tool> [TOOL]. ", '{"a": 1}', TWO_CALLS[family]):
        assert auto.allows(good), good
    assert auto.allows(f"So.{mark}{TWO_CALLS[family]}")
    for old, new in [("Köln", "Rome"), ("weather", "wither")]:
        assert not auto.allows(ONE_CALL[family].replace(old, new))
        assert not auto.allows(f"So.{mark}{ONE_CALL[family]}".replace(old, new))


def test_under_auto_only_strict_tools_are_held_to_their_schema(constrain):
    mixed = constrain("hermes", tools=[*tools(WEATHER), *tools(CLOCK, strict=True)])
    assert mixed.allows(TWO_CALLS["hermes"].replace("Köln", "Rome"))
    assert not mixed.allows(TWO_CALLS["hermes"].replace("{}", '{"a": 1}'))


@each_family
def test_with_a_response_format_the_reply_is_calls_or_that_format(constrain, family):
    either = constrain(family, GrammarSpec.json_schema(PERSON, "response_format"), tools=BOTH)
    assert either.allows(TWO_CALLS[family])
    assert not either.allows("Hi")
    assert not either.allows(ONE_CALL[family].replace("weather", "wither"))
    assert not either.allows('{"age": 3}')
    for answer in ('{"name": "Ada"}', '{"name":"wea <tool_call>"}', '{\n"name": "Ada", "age": 3}'):
        assert either.allows(answer), answer
        assert parse(either.make_parser, answer) == ("", answer, [])


@pytest.mark.parametrize(
    ("schema", "answer", "needs_mark"),
    [
        ({"type": "object"}, '{"name": "weather", "a": {"parameters": 1}}', False),
        ({"$ref": "#/$defs/P", "$defs": {"P": {"type": "object"}}}, '{"name": "clock"}', False),
        (PERSON | {"properties": {"name": {"const": "arguments"}}}, '{"name":"arguments"}', False),
        ({"required": ["parameters"]}, '{"parameters": {"city": "Rome"}, "name": "weather"}', True),
        (None, ONE_CALL["llama"].replace("Köln", "Rome"), True),
    ],
)
def test_no_answer_is_read_as_a_strict_llama_call(constrain, schema, answer, needs_mark):
    spec = GrammarSpec.json_schema(schema, "p") if schema else GrammarSpec.regex(".*", "p")
    either = constrain("llama", spec, tools=STRICT)
    assert either.allows(answer)
    assert parse(either.make_parser, [answer]) == ("", answer, [])
    good = "<|python_tag|>" * needs_mark + ONE_CALL["llama"]
    assert either.allows(good)
    assert parse(either.make_parser, [good]) == ("", "", [("weather", '{"city": "Köln"}')])
    bad = good.replace("Köln", "Rome")
    assert not either.allows(bad)
    assert not either.allows(bad.replace("parameters", "arguments"))


@pytest.mark.parametrize(
    ("family", "prompt", "reasoning"),
    [
        ("thinker", "", ""),
        ("thinker", "", "<think>\nA <tool_call>?\n</think>\n\n"),
        ("special thinker", "", "[THINK]Hm.[/THINK]"),
        ("opener", "<think>\n", "Hm.\n</think>\n\n"),
    ],
)
@pytest.mark.parametrize("fields", [{"tool_choice": "required"}, {}])
def test_the_constraint_starts_after_the_reasoning(constrain, family, prompt, reasoning, fields):
    constraint = constrain(family, prompt=prompt, tools=STRICT, **fields)
    assert constraint.allows(reasoning + TWO_CALLS["hermes"])
    assert constraint.allows(reasoning + "Hi") == (not fields)
    assert not constraint.allows(reasoning + TWO_CALLS["hermes"].replace("Köln", "Rome"))


def test_with_thinking_off_the_constraint_starts_at_once(constrain):
    constraint = constrain("thinker", prompt="<think></think>\n", tools=BOTH, tool_choice=NAMED)
    assert constraint.allows(ONE_CALL["hermes"])
    assert not constraint.allows("<think>a</think>" + ONE_CALL["hermes"])


@each_family
def test_any_reply_that_the_grammar_allows_is_read_as_valid_calls(constrain, family):
    odd = {"name": "a.b/c <é> @arguments0", "parameters": WEATHER["parameters"]}
    required = constrain(family, tools=tools(WEATHER, odd), tool_choice="required")
    rng, names = random.Random(family), set()
    for _ in range(12):
        _, content, calls = parse(required.make_parser, required.walk(rng))
        assert calls
        assert not content
        for name, arguments in calls:
            names.add(name)
            jsonschema.validate(json.loads(arguments), WEATHER["parameters"])
    assert names == {"weather", odd["name"]}


def test_a_schema_that_cannot_be_enforced_is_refused_only_if_strict(constrain):
    function = WEATHER | {"parameters": WEATHER["parameters"] | {"not": {"required": ["a"]}}}
    loose = constrain("hermes", tools=tools(function), tool_choice="required")
    assert loose.allows(ONE_CALL["hermes"])
    assert not loose.allows(ONE_CALL["hermes"].replace("Köln", "Rome"))
    with pytest.raises(ApiError, match="`not`") as refusal:
        constrain("hermes", tools=tools(CLOCK, function, strict=True))
    assert refusal.value.param == "tools[1].function.parameters"
