"""Chat templates that write calls and reasoning as the model families do, and their tokenizer."""

from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from hostless.frontends.tools.deltas import CallArguments, CallStart, Content
from hostless.frontends.tools.dialect import Dialect
from hostless.frontends.vocabulary import Vocabulary
from hostless.nic.engine_info import TextAssets

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
WEATHER = {
    "name": "weather",
    "description": "Today's weather.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Köln"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
CLOCK = {"name": "clock"}

_HERMES = r"""
{%- if tools %}{{ '<tools>' ~ tools | tojson ~ '</tools>' }}{% endif %}
{%- for m in messages %}
  {{- '<s>' ~ m.role ~ '\n' }}
  {%- if m.reasoning_content %}{{ 'thought: ' ~ m.reasoning_content ~ '\n' }}{% endif %}
  {{- m.content }}
  {%- for call in m.tool_calls or [] %}
    {{- '<tool_call>\n{"name": "' ~ call.function.name ~ '", "arguments": ' }}
    {{- call.function.arguments | tojson ~ '}\n</tool_call>' }}
  {%- endfor %}
  {{- '</s>' }}
{%- endfor %}
{{- '<s>assistant\n' }}
"""
_MISTRAL = r"""
{%- macro checked(id) %}
  {%- if id | length != 9 or not id.isalnum() %}{{ raise_exception('A bad id.') }}{% endif %}
  {{- id }}
{%- endmacro %}
{%- if tools is not none %}{{ 'Tools: ' ~ tools | tojson }}{% endif %}
{%- for m in messages %}
  {%- if m.tool_calls %}CALLS
  {%- elif m.role == 'tool' %}{{ '[RESULT ' ~ checked(m.tool_call_id) ~ ']' ~ m.content }}
  {%- elif m.role == 'function' %}{{ raise_exception('A bad role.') }}
  {%- else %}{{ m.content ~ '</s>' }}
  {%- endif %}
{%- endfor %}
"""
TEMPLATES = {
    "hermes": _HERMES,
    "thinker": _HERMES + r"{%- if enable_thinking is false %}<think></think>{{ '\n' }}{% endif %}",
    "opener": _HERMES + r"{%- if false %}</think>{% endif %}{{ '<think>\n' }}",
    "special thinker": _HERMES + "{%- if false %}[THINK][/THINK]{% endif %}",
    "llama": r"""
{%- if tools is not none %}{{ 'Tools: ' ~ tools | tojson }}{% endif %}
{%- for m in messages %}
  {{- '<|start_header_id|>' ~ m.role ~ '\n' }}
  {%- if 'tool_calls' in m %}
    {%- if m.tool_calls | length > 1 %}{{ raise_exception('One call a turn.') }}{% endif %}
    {%- set f = m.tool_calls[0].function %}
    {{- '{"name": "' ~ f.name ~ '", "parameters": ' ~ f.arguments | tojson ~ '}' }}
  {%- else %}{{ m.content }}
  {%- endif %}
{%- endfor %}
{{- '<|start_header_id|>assistant\n' }}
""",
    "mistral": _MISTRAL.replace(
        "CALLS",
        "[TOOL_CALLS][{% for c in m.tool_calls %}"
        """{{ (c.function | tojson)[:-1] }}, "id": "{{ checked(c.id) }}"}"""
        "{{ '' if loop.last else ', ' }}{% endfor %}]",
    ),
    "newer mistral": _MISTRAL.replace(
        "CALLS",
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ checked(c.id) }}"
        "[ARGS]{{ c.function.arguments | tojson }}{% endfor %}",
    ),
    "plain": r"{% for m in messages %}<s>{{ m.role ~ '\n' ~ m.content }}</s>{% endfor %}<s>",
}

# Two calls, as each family writes them: weather in Köln, then the clock.
TWO_CALLS = {
    "hermes": '<tool_call>\n{"name": "weather", "arguments": {"city": "Köln"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>',
    "llama": '{"name": "weather", "parameters": {"city": "Köln"}}; '
    '{"name": "clock", "parameters": {}}',
    "mistral": '[TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Köln"}, '
    '"id": "abcDEF123"}, {"name": "clock", "arguments": {}}]',
    "newer mistral": '[TOOL_CALLS]weather[CALL_ID]abcDEF123[ARGS]{"city": "Köln"}'
    "[TOOL_CALLS]clock[ARGS]{}",
}
TWO_CALLS["plain"] = TWO_CALLS["hermes"]
THE_TWO_CALLS = [("weather", '{"city": "Köln"}'), ("clock", "{}")]


def tools(*functions, **changes):
    return [{"type": "function", "function": function | changes} for function in functions]


@cache
def tagged_tokenizer():
    """As in the real ones, Qwen's tags are plain added tokens and the others' are special."""
    merges = [("{", '"'), ('"', ":"), ('"', "}"), ('"}', "}"), ("}", "Ċ"), ("Ġ", '{"'), (".", "<")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<|end|>", "<|python_tag|>"])
    tokenizer.add_special_tokens(["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"])
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    return tokenizer


@cache
def tagged_vocabulary():
    return Vocabulary(
        TextAssets(
            tokenizer_json=tagged_tokenizer().to_str().encode(),
            chat_template=None,
            special_tokens=SPECIAL_TOKENS,
            end_ids=(),
            sampling_defaults={},
        )
    )


@cache
def dialect(family):
    return Dialect.of(TEMPLATES[family], tagged_vocabulary())


def parse(make_parser, pieces):
    """The reasoning, the content, and each call's name and arguments."""
    parser = make_parser()
    reasoning, content, calls = "", "", []
    for delta in [*(delta for piece in pieces for delta in parser.feed(piece)), *parser.finish()]:
        if isinstance(delta, CallStart):
            assert delta.index == len(calls)
            calls.append((delta.name, ""))
            continue
        assert delta.text
        if isinstance(delta, CallArguments):
            assert delta.index == len(calls) - 1
            calls[-1] = (calls[-1][0], calls[-1][1] + delta.text)
        elif isinstance(delta, Content):
            content += delta.text
        else:
            reasoning += delta.text
    assert parser.calls == len(calls)
    return reasoning, content, calls


def engine_for(describe_engine, family):
    return describe_engine(tagged_tokenizer(), max_model_len=4096, chat_template=TEMPLATES[family])


def strict_client(url):
    """The official SDK, checking every reply against its types."""
    import openai

    return openai.OpenAI(
        base_url=f"{url}/v1", api_key="-", max_retries=0, _strict_response_validation=True
    )
