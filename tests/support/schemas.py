"""Seeded JSON schemas whose instances are short, and a validator that is not llguidance."""

import json

import jsonschema

TEXT = {"type": "string", "maxLength": 6}
LEAVES = [
    TEXT,
    {"type": "null"},
    {"type": "boolean"},
    {"type": "string", "minLength": 2, "maxLength": 3},
    {"type": "string", "pattern": "^[A-Z]{2}-\\d{1,3}$"},
    {"type": "string", "format": "date"},
    {"type": "string", "format": "ipv4"},
    {"type": "integer", "minimum": -40, "exclusiveMaximum": 900, "multipleOf": 7},
    {"type": ["integer", "null"], "minimum": 0, "maximum": 9},
    {"enum": ["the", 'é "日本"\n', 3, None, [1], {"a": True}]},
    {"const": "</s><|im_end|>"},
    {"$ref": "#/$defs/chain"},
]
CHAIN = {"type": "array", "items": {"$ref": "#/$defs/chain"}, "maxItems": 1}


def random_schema(random):
    return _object(random, 2) | {"$defs": {"chain": CHAIN}}


def _value(random, depth):
    match random.randrange(6) if depth else None:
        case 0:
            return _object(random, depth - 1)
        case 1:
            least = random.randrange(3)
            items = _value(random, depth - 1)
            return {"type": "array", "items": items, "minItems": least, "maxItems": least + 1}
        case 2:
            return {"anyOf": [_value(random, depth - 1), _value(random, depth - 1)]}
    return random.choice(LEAVES)


def _object(random, depth):
    names = random.sample(["a", "the", "type", "é", "a b"], random.randint(1, 3))
    return {
        "type": "object",
        "properties": {name: _value(random, depth) for name in names},
        "required": names[: random.randint(1, len(names))],
        "additionalProperties": False,
    }


def assert_valid(text, schema):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    jsonschema.Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
