"""Writes a spec in llguidance's own language, and reads its complaints."""

import json
import re
from collections.abc import Iterator

from ..api_error import ApiError, bad_field
from .lexicon import Lexicon
from .spec import GrammarSpec, lark_literal

_LONGEST_COMPLAINT = 300
# Otherwise llguidance spells out all text that is certain to follow, however long that takes.
_NO_FORCING = '%llguidance {"no_forcing": true}'
_PLACE_IN_OUR_RULE = r"^at 1\(8\): (failed to compile JSON schema: |(?=invalid regex))"
_GAP = r"/[ \n]{1,4}/?"  # around the tags of reasoning

# For a schema: llguidance's words, and the keyword that they are about.
_KEYWORDS = {
    "oneOf constraints": "`oneOf` cannot be enforced unless its schemas exclude each other: "
    "use `anyOf`",
    "regex parse error": "a `pattern` or `patternProperties` cannot be enforced: {}",
    "Anchor ": "a `$ref` points to nothing: {}",
    "Pointer ": "a `$ref` points to nothing: {}",
    "circular references": "a `$ref` cannot be enforced: {}",
}


def rules_of(spec: GrammarSpec, lexicon: Lexicon) -> list[tuple[str, str, bool]]:
    """For each grammar: its name, its text, and whether that may be GBNF in place of Lark."""
    specs = {each.name: each for each in _with_parts(spec)}
    return [
        ("reply", f"{_NO_FORCING}\nstart: {spec.reference}", False),
        *((name, _lark(s, lexicon), s.kind == "gbnf_or_lark") for name, s in specs.items()),
    ]


def refusal(spec: GrammarSpec, report: str) -> ApiError:
    complaint = "nothing satisfies it" if report.startswith("NoExtension") else one_line(report)
    if spec.kind == "json_schema":
        form = next((form for words, form in _KEYWORDS.items() if words in report), "{}")
        complaint = form.format(complaint)
    return bad_field(spec.param, f"cannot be compiled: {complaint}.", code="invalid_grammar")


def one_line(report: str) -> str:
    """Without the lines that quote the source or dump the parser's state."""
    lines = report.partition("<state>")[0].splitlines()
    kept = [line for line in lines[1:] if line.startswith("error: ")]
    line = re.sub(_PLACE_IN_OUR_RULE, "", " ".join([*lines[:1], *kept]))
    return "".join(filter(str.isprintable, line[:_LONGEST_COMPLAINT])).rstrip(". ")


def _with_parts(spec: GrammarSpec) -> Iterator[GrammarSpec]:
    yield spec
    for part in spec.parts:
        yield from _with_parts(part)


def _lark(spec: GrammarSpec, lexicon: Lexicon) -> str:
    from llguidance import regex_to_lark

    match spec.kind:
        case "json_schema":
            return f"start: %json {spec.text}"
        case "regex":
            return f"start: /{regex_to_lark(spec.text, 'dw')}/" if spec.text else 'start: ""'
        case "lark" | "gbnf_or_lark":
            return spec.text
        case "reasoning":
            return _reasoning(spec, lexicon)


def _reasoning(spec: GrammarSpec, lexicon: Lexicon) -> str:
    opening, closing = json.loads(spec.text)
    if (closing_id := lexicon.special_id(closing)) is None:
        thought = f"thought[lazy]: TEXT {lark_literal(closing)}"
    else:
        thought = f"thought: TEXT <[{closing_id}]>"
    if opening is None:
        reasoning = f"thought {_GAP}"
    else:
        opening_id = lexicon.special_id(opening)
        tag = lark_literal(opening) if opening_id is None else f"<[{opening_id}]>"
        reasoning = f"({tag} thought {_GAP})?"
    return f"start: {reasoning} {spec.parts[0].reference}\n{thought}\nTEXT: /(?s:.*)/"
