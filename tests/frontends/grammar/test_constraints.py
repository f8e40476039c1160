"""Which fields make a constraint, what each then allows, and what is refused."""

import datetime
import decimal
import enum
import ipaddress
import json
import pathlib
import random
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.lib._parsing import type_to_response_format_param

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import GrammarSpec, spec_of
from hostless.frontends.grammar.formats import FORMATS
from support.schemas import assert_valid, response_format

NUMBERS = {"type": "array", "items": {"type": "integer"}}


def refusal(rig, body):
    with pytest.raises(ApiError) as caught:
        rig.compile(spec_of(body))
    assert caught.value.status == 400
    assert str(caught.value).isprintable()
    return caught.value


@pytest.mark.parametrize(
    ("kind", "value", "good", "bad"),
    [
        ("json", NUMBERS, "[1, 2]", "[1.5]"),
        ("json", json.dumps(NUMBERS), "[]", "[1"),
        ("regex", r"^\d+/é$", "12/é", "٣/é"),
        ("choice", ["a.c", 'x"\\\n🙂', ""], 'x"\\\n🙂', "abc"),
        ("grammar", 'root ::= "a" digit+\ndigit ::= [0-9]', "a12", "a"),
        ("grammar", 'start: "(" start? ")"', "(())", "(()"),
    ],
)
def test_old_and_new_field_names_mean_the_same(rig, kind, value, good, bad):
    spec = spec_of({f"guided_{kind}": value})
    assert spec == spec_of({"structured_outputs": {"json_object": None, kind: value}})
    assert rig.accepts(spec, good)
    assert not rig.accepts(spec, bad)


def test_json_object_is_any_object(rig):
    spec = spec_of({"response_format": {"type": "json_object"}})
    assert (
        spec == spec_of({"structured_outputs": {"json_object": True}}) == GrammarSpec.json_object()
    )
    assert rig.accepts(spec, json.dumps({"a": [1.5, {"é": None}]}, indent=4))
    assert not rig.accepts(spec, "[]")


@pytest.mark.parametrize(
    "body",
    [
        {"response_format": {}},
        {"response_format": {"type": "text", "json_schema": None}},
        {"structured_outputs": {"json": None, "disable_additional_properties": False}},
    ],
)
def test_neutral_values_are_no_constraint(body):
    assert spec_of(body) is None


def test_whitespace_options_are_honoured(rig):
    compact = spec_of({"structured_outputs": {"json": NUMBERS, "disable_any_whitespace": True}})
    assert [rig.accepts(compact, text) for text in ("[1,2]", "[1, 2]")] == [True, False]
    tabs = spec_of({"guided_json": NUMBERS, "guided_whitespace_pattern": r"[\t]{0,2}"})
    assert [rig.accepts(tabs, text) for text in ("[1,\t\t2]", "[1, 2]")] == [True, False]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"guided_regex": "a", "guided_choice": ["a"]}, "`guided_regex` both"),
        ({"structured_outputs": {"regex": "a", "json": {}}}, "`structured_outputs.regex` both"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "both"),
        ({"response_format": {"type": "yaml"}}, "`response_format.type`"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "schema` is required"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structural_tag"),
        ({"guided_json": {}, "guided_whitespace_pattern": "[ x]"}, "whitespace_pattern"),
        ({"guided_json": "{"}, "not valid JSON"),
        ({"guided_choice": []}, "0 choices"),
        ({"guided_choice": [1]}, "list of strings"),
        ({"guided_regex": "(a"}, "unclosed group"),
        ({"guided_regex": "a\\"}, "backslash"),
        ({"guided_regex": r"[^\s\S]"}, "nothing satisfies it"),
        ({"guided_grammar": "start: missing"}, "missing"),
        ({"guided_grammar": "root ::= ("}, "neither Lark nor GBNF"),
        ({"guided_choice": ["a"] * 10_001}, "1 to 10000"),
        ({"guided_regex": "a" * 32_769}, "limit is 32768"),
        ({"guided_grammar": "a" * 262_145}, "1 to 262144"),
        ({"guided_json": {"title": "a" * 2**20}}, "limit is 1048576"),
        ({"guided_json": '{"items":' * 100 + "{}" + "}" * 100}, "more than 100 levels"),
        ({"guided_json": "[" * 100_000}, "more than 100 levels"),
        ({"guided_json": {"anyOf": [{}] * 20_000}}, "more than 20000 subschemas"),
    ],
)
def test_a_bad_or_oversized_constraint_is_refused(rig, body, words):
    assert words in str(refusal(rig, body))


@pytest.mark.parametrize(
    ("keyword", "fault"),
    [
        ("type", {"type": "text"}),
        ("$ref", {"$ref": "#/$defs/absent"}),
        ("$ref", {"$ref": "other.json"}),
        ("enum", {"enum": []}),
        ("anyOf", {"anyOf": []}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("not", {"not": {"type": "null"}}),
        ("dependencies", {"dependencies": {"a": ["b"]}}),
        ("minProperties", {"minProperties": 2}),
        ("format", {"type": "string", "format": "postcode"}),
        ("pattern", {"pattern": "(?!a)b"}),
        ("maxLength", {"maxLength": "3"}),
        ("max_length", {"max_length": 3}),
        ("x-guidance", {"x-guidance": {"lenient": True}}),
    ],
)
def test_a_faulty_keyword_is_named_with_its_place_even_where_optional(rig, keyword, fault):
    schema = {"type": "object", "properties": {"a\n": fault}}
    error = refusal(rig, {"response_format": response_format(schema)})
    assert error.param == "response_format.json_schema.schema"
    assert f"`{keyword}` at '#/properties/a\\n'" in str(error)
    assert rig.accepts(GrammarSpec.json_schema(schema, "tools", lenient=True), "{}")


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("oneOf", {"oneOf": [{"type": "number"}, {"type": "integer"}]}),
        ("pattern", {"type": "string", "pattern": "("}),
        ("$ref", {"$ref": "#absent"}),
        ("minimum", {"type": "integer", "minimum": 2, "maximum": 1}),
    ],
)
def test_what_only_the_compiler_finds_names_its_keyword_too(rig, keyword, schema):
    assert keyword in str(refusal(rig, {"guided_json": schema}))


def test_keywords_as_names_or_data_are_not_keywords(rig):
    schema = {"properties": {"not": {"const": {"type": "x"}}}, "default": {"enum": []}}
    assert rig.accepts(spec_of({"guided_json": schema}), '{"not": {"type": "x"}}')


def test_a_declared_key_cannot_come_again_in_escapes(rig):
    spec = spec_of({"guided_json": {"properties": {"a": {"type": "integer"}}, "required": ["a"]}})
    assert rig.accepts(spec, '{"a": 1, "b": "x"}')
    assert not rig.accepts(spec, r'{"a": 1, "\u0061": "x"}')


KEYS = ["type", "$ref", "items", "anyOf", "allOf", "properties", "required", "enum", "format"]
KEYS += ["minProperties", "pattern", "json", "regex", "choice", "schema", "json_schema"]
ANYTHING = st.recursive(
    st.sampled_from([None, True, False, -1, 1.5, 1e308, 2**70, "", "#", "#/enum/0", "uuid4"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["guided_json", "structured_outputs", "response_format"]), ANYTHING)
def test_any_value_compiles_or_is_a_400(rig, name, value):
    status = 200
    try:
        if spec := spec_of({name: value}):
            rig.compile(spec)
    except ApiError as error:
        status = error.status
    assert status in (200, 400)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Record(pydantic.BaseModel):
    """With a description."""

    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    size: Size = pydantic.Field(Size.SMALL, description="How big", examples=["s"])
    when: datetime.datetime
    day: datetime.date | None
    id: uuid.UUID
    fresh_id: pydantic.UUID4
    address: pydantic.IPvAnyAddress
    path: pathlib.Path
    price: decimal.Decimal
    pair: tuple[int, float]
    share: float = pydantic.Field(ge=0, lt=1)


RECORD = Record(
    pet=Dog(kind="dog", friend=Dog(kind="dog")),
    when=datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC),
    day=None,
    id=uuid.UUID(int=1),
    fresh_id=uuid.UUID(int=1, version=4),
    address=ipaddress.ip_address("::1"),
    path=pathlib.Path("a/b"),
    price=decimal.Decimal("1.50"),
    pair=(1, 2.5),
    share=0.25,
)


@pytest.mark.parametrize(
    "wanted", [response_format(Record.model_json_schema()), type_to_response_format_param(Record)]
)
def test_what_pydantic_and_the_sdk_emit_is_enforced(rig, wanted):
    spec = spec_of({"response_format": wanted})
    text = RECORD.model_dump_json(indent=2)
    assert rig.accepts(spec, text)
    for right, wrong in [("-4000-", "-5000-"), ("0.25", "1.25"), ("02-29", "13-29"), ("::1", "x")]:
        assert not rig.accepts(spec, text.replace(right, wrong))


@pytest.mark.parametrize("name", FORMATS)
def test_every_listed_format_compiles_even_beside_a_pattern(rig, name):
    assert rig.compile(spec_of({"guided_json": {"type": "string", "format": name, "pattern": "."}}))


def test_a_format_and_a_pattern_both_hold(rig):
    schema = {"type": "string", "format": "uuid4", "pattern": "^abc"}
    text = rig.sample(spec_of({"guided_json": schema}), random.Random(0).choice)
    assert_valid(text, schema)
    assert uuid.UUID(json.loads(text)).version == 4
