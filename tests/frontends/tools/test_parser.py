import json
import random
import re
from itertools import pairwise

import pytest

from hostless.frontends.tools.cursor import MAX_HELD_CHARACTERS, MAX_HELD_SPACES
from hostless.frontends.tools.deltas import CallArguments, Content
from support.dialects import CLOCK, THE_TWO_CALLS, TWO_CALLS, WEATHER, dialect, parse, tools

OPEN, CLOSE = "<tool_call>", "</tool_call>"
CLOCK_CALL = [("clock", "{}")]
TRICKY = json.dumps({"a": ['}]"\\', {"b": f"{CLOSE}[TOOL_CALLS]"}], "name": "x"})


def parser_for(family, prompt=""):
    return dialect(family).plan({"tools": tools(WEATHER, CLOCK)}, None).parser(prompt)


def at_every_split(make_parser, text):
    whole = parse(make_parser, [text])
    assert parse(make_parser, text) == whole
    for split in range(len(text)):
        assert parse(make_parser, [text[:split], "", text[split:]]) == whole
    return whole


@pytest.mark.parametrize("family", TWO_CALLS)
def test_two_calls_are_read_at_every_split(family):
    assert at_every_split(parser_for(family), TWO_CALLS[family]) == ("", "", THE_TWO_CALLS)


@pytest.mark.parametrize(
    ("family", "text", "content", "calls"),
    [
        ("hermes", f'So.\n\n{OPEN}{{"name":"clock"}}{CLOSE}\n', "So.", CLOCK_CALL),
        ("hermes", f'{OPEN}{{"name":"clock","arguments":null}}{CLOSE} Bye', "Bye", CLOCK_CALL),
        ("hermes", f'{OPEN}{{"arguments": {TRICKY}, "name": "f"}}{CLOSE}', "", [("f", TRICKY)]),
        ("hermes", f'{OPEN}{{"name": "f", "arguments": {TRICKY}}}{CLOSE}', "", [("f", TRICKY)]),
        ("hermes", f'{OPEN}{{"name":"f","arguments":{json.dumps(TRICKY)}}}', "", [("f", TRICKY)]),
        ("hermes", f'{OPEN}{{"name": "clock", "arguments": {{}}\n{CLOSE}', "", CLOCK_CALL),
        ("hermes", f'{OPEN}{{"name":"f","arguments":{{"a":1{CLOSE}', "", [("f", '{"a":1')]),
        ("hermes", f'{OPEN}{{"name":"f","arguments":{{}},"a":1}}', ',"a":1}', [("f", "{}")]),
        ("hermes", f'{OPEN} {OPEN}{{"name":"clock"}}', f"{OPEN} ", CLOCK_CALL),
        ("hermes", f'<<tool{OPEN}{{"name":"clock"}}', "<<tool", CLOCK_CALL),
        ("llama", ' {"type": "function", "name": "clock", "parameters": {}}', "", CLOCK_CALL),
        ("llama", 'So. <|python_tag|>{"name": "f", "arguments": {}}', "So.", [("f", "{}")]),
        ("llama", '{"name": "clock", "parameters": {}}\n' * 2 + "; Bye", "Bye", CLOCK_CALL * 2),
        ("mistral", 'So.[TOOL_CALLS][{"name": "clock"}]\nBye', "So.Bye", CLOCK_CALL),
        ("newer mistral", f"[TOOL_CALLS] f {TRICKY}", "", [("f", TRICKY)]),
    ],
)
def test_calls_as_models_really_write_them(family, text, content, calls):
    assert at_every_split(parser_for(family), text) == ("", content, calls)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("hermes", "  a < b, <tool_cal> and \n<tool_call"),
        ("hermes", " " * (3 * MAX_HELD_SPACES)),
        ("hermes", f"Write {OPEN} and then {CLOSE}. "),
        ("hermes", f"{OPEN}{{'name': 'clock'}}{CLOSE}"),
        ("hermes", f'{OPEN}{{"arguments": {{}}}}{CLOSE}'),
        ("hermes", f'{OPEN}{{"name": "", "arguments": {{}}}}{CLOSE}'),
        ("hermes", f'{OPEN}{{"name": "f", "arguments": [1]}}{CLOSE}'),
        ("hermes", f'{OPEN}{{"name": "f", "arguments": "\\ud83d"}}{CLOSE}'),
        ("hermes", '{"name": "clock", "arguments": {}}'),
        ("llama", '{"name": "Ada", "parameters": {}}'),
        ("llama", '{"name": "weather", "age": 3}'),
        ("llama", '{"name": "weather"}'),
        ("llama", 'Write {"name": "clock", "parameters": {}}'),
        ("llama", "<|python_tag|>print(1)"),
        ("mistral", "[1] [TOOL] [TOOL_CALLS] [] [TOOL_CALLS]f[ARGS]1"),
    ],
)
def test_what_only_looks_like_a_call_is_content_to_the_last_character(family, text):
    assert at_every_split(parser_for(family), text) == ("", text, [])


@pytest.mark.parametrize("family", TWO_CALLS)
def test_a_cut_anywhere_leaves_the_calls_so_far(family):
    text = TWO_CALLS[family]
    first = text.index('{"city')
    for cut in range(len(text)):
        _, content, calls = parse(parser_for(family), text[:cut])
        if cut <= first:
            assert (content, calls) == (text[:cut], [])
        else:
            assert calls[0] == ("weather", THE_TWO_CALLS[0][1][: cut - first])
            assert text[:cut].endswith(content)


def test_a_cut_in_the_closing_tag_leaves_no_content():
    assert parse(parser_for("hermes"), TWO_CALLS["hermes"][:-3]) == ("", "", THE_TWO_CALLS)


@pytest.mark.parametrize("family", TWO_CALLS)
def test_arguments_are_sent_as_they_come_and_ids_suit_the_template(family):
    parser, text = parser_for(family)(), TWO_CALLS[family]
    start, arguments = parser.feed(text[: text.index("Köln")])
    assert arguments == CallArguments(0, '{"city": "')
    assert re.fullmatch("[a-zA-Z0-9]{9}" if "mistral" in family else "call_[0-9a-f]{24}", start.id)
    for _ in range(2 * MAX_HELD_CHARACTERS // 1000):
        assert parser.feed("x" * 1000) == [CallArguments(0, "x" * 1000)]


@pytest.mark.parametrize(
    ("opening", "filler"),
    [("", " "), (OPEN, "\n"), (OPEN + '{"name": "', "x"), (OPEN + '{"arguments": {"a": "', "x")],
)
def test_what_is_held_back_is_bounded(opening, filler):
    text = opening + filler * (MAX_HELD_CHARACTERS + 2000)
    parser = parser_for("hermes")()
    deltas = [d for at in range(0, len(text), 999) for d in parser.feed(text[at : at + 999])]
    sent = "".join(delta.text for delta in deltas if isinstance(delta, Content))
    assert text.startswith(sent)
    assert len(text) - len(sent) <= MAX_HELD_SPACES


@pytest.mark.parametrize(
    ("prompt", "text", "reasoning", "content"),
    [
        ("", "<think>\nA < b.\n\nSo.\n</think>\n\nYes. ", "A < b.\n\nSo.", "Yes. "),
        ("", "\n<think>\n\n</think>\n\nYes", "", "Yes"),
        ("", "<think>Cut </thi", "Cut </thi", ""),
        ("", " <thin air", "", " <thin air"),
        ("", "Tags: <think>a</think>", "", "Tags: <think>a</think>"),
        ("", f'<think>{OPEN}{{"name": "f"}}</think></think>', f'{OPEN}{{"name": "f"}}', "</think>"),
        ("user: <think>?\n<s>assistant\n", "Yes", "", "Yes"),
        ("<think>\n", "Hm.\n</think>\nYes", "Hm.", "Yes"),
        ("<think>\n\n</think>\n\n", "<think>a</think>", "", "<think>a</think>"),
    ],
)
def test_reasoning_is_split_from_the_answer(prompt, text, reasoning, content):
    assert at_every_split(parser_for("thinker", prompt), text) == (reasoning, content, [])


@pytest.mark.parametrize("family", ["thinker", "llama", "mistral"])
def test_any_soup_of_tags_reads_alike_at_any_split_and_loses_no_word(family):
    words = [OPEN, CLOSE, "<think>", "</think>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]", "§"]
    words += ['{"name": "clock"', ', "arguments": ', '{"a": "§"}', " " * 40, *'{}[]"\\<,; \n§']
    words += [OPEN + '{"name":"f","arguments":', '[TOOL_CALLS][{"name":"f","arguments":{']
    words += ['{"name":"clock","parameters":{']
    rng, make_parser, with_calls = random.Random(family), parser_for(family), 0
    for _ in range(1500):
        text = "".join(rng.choices(words, k=rng.randrange(14)))
        cuts = [0, *sorted(rng.choices(range(len(text) + 1), k=8)), len(text)]
        reasoning, content, calls = whole = parse(make_parser, [text])
        assert parse(make_parser, [text[a:b] for a, b in pairwise(cuts)]) == whole, text
        assert str(whole).count("§") == text.count("§"), text
        assert calls or reasoning or "<think>" in text or content == text
        with_calls += bool(calls)
    assert with_calls > 0
