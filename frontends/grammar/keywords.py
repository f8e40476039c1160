"""The keywords of JSON Schema, by what they hold."""

from typing import Any

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
HOLD_ONE = ("items", "additionalItems", "additionalProperties")
HOLD_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
HOLD_A_MAP = ("properties", "patternProperties", "$defs", "definitions")
COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
DESCRIBE_KEYS = {"properties", "patternProperties", "required"}
_OTHERS = ("type", "enum", "const", "required", "pattern", "format")

# With the value, if any, under which the keyword asks for nothing.
UNENFORCEABLE: dict[str, tuple[Any, ...]] = {
    "uniqueItems": (False,),
    "propertyNames": (True, {}, {"type": "string"}),
    "unevaluatedItems": (True, {}),
    "unevaluatedProperties": (True, {}),
    **dict.fromkeys(("dependencies", "dependentRequired", "dependentSchemas"), ({},)),
    **dict.fromkeys(("not", "if", "then", "else", "contains", "minContains", "maxContains"), ()),
    **dict.fromkeys(("$dynamicRef", "$recursiveRef", "x-guidance"), ()),
}
BY_LOOSE_SPELLING = {
    keyword.lower(): keyword
    for keyword in (*HOLD_ONE, *HOLD_A_LIST, *HOLD_A_MAP, *COUNTS, *BOUNDS, *_OTHERS)
}
