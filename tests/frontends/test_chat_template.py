import pytest

from hostless.frontends.jobs import JobBuilder

CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "f", "arguments": {"b": "<é>", "a": 1}},
}
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "  What's <b>1 & 1</b>? 😀\r\n"},
    {"role": "assistant", "content": "", "tool_calls": [CALL], "reasoning_content": "Hm."},
    {"role": "tool", "content": "2", "tool_call_id": "c1", "name": "f"},
]
TEMPLATES = {
    "date": "{{ bos_token }}{{ strftime_now('%Y') }}{{ messages[0].content }}",
    "tojson": "{{ messages[2].tool_calls | tojson }}{{ messages[1].content | tojson(true) }}"
    "{{ messages[2].tool_calls | tojson(indent=2, sort_keys=true, separators=(',', ':')) }}",
    "loop controls": "{% for m in messages %}{% if m.role == 'user' %}{% continue %}{% endif %}"
    "{{ m.role }}{% if loop.index == 3 %}{% break %}{% endif %}{% endfor %}",
    "whitespace": "{% for m in messages %}\n   {% if m.content %}\n  {{ m.content | trim }}\n"
    "   {% endif %}\n{% endfor %}\n{{ eos_token }}\n",
    "generation": "{% for m in messages %}{% generation %}{% set r = m.role %}{{ r }}"
    "{% endgeneration %}{{ r }}{% endfor %}",
    "variables": "{{ tools is none }}{{ documents is none }}{{ add_generation_prompt }}"
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + m | length %}"
    "{{ m.reasoning_content }}{% endfor %}{{ ns.n }}{{ unk_token is defined }}",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_prompt_ids_are_those_of_transformers(request, describe_engine, kind, template):
    from transformers import PreTrainedTokenizerFast

    tokenizer = request.getfixturevalue(kind)
    oracle = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    engine = describe_engine(tokenizer, 4096, chat_template=template)
    jobs = JobBuilder(engine.text, ["m"])
    chat = jobs.chat({"messages": CONVERSATION}, engine.limits)
    assert chat.prompts[0].request.prompt == oracle.apply_chat_template(
        CONVERSATION, chat_template=template, add_generation_prompt=True, return_dict=False
    )
    text = " the <s>😀 a"
    assert (
        jobs.completion({"prompt": text}, engine.limits).prompts[0].request.prompt
        == oracle(text).input_ids
    )


def test_a_template_and_a_tokenizer_that_both_add_bos_give_one(server):
    server.chat()
    assert server.last_prompt == "<s>[user]Hi</s>[assistant]"
    server.complete()
    assert server.last_prompt == "<s>Hi"


@pytest.mark.parametrize("role", ["system", "developer", "user", "assistant", "tool"])
def test_text_parts_give_the_ids_of_the_string(server, role):
    parts = [{"type": "text", "text": "On t"}, {"type": "text", "text": "he way"}]
    for content in (parts, "On the way"):
        assert server.chat(messages=[{"role": role, "content": content}]).status == 200
    assert server.fleet.requests[0].prompt == server.fleet.requests[1].prompt


def test_developer_is_system_unless_the_template_knows_it(server, start_server, describe_engine):
    messages = [{"role": "developer", "content": "x"}]
    server.chat(messages=messages)
    assert "[system]x" in server.last_prompt
    knowing = start_server(describe_engine(chat_template="{{ messages[0].role == 'developer' }}"))
    knowing.chat(messages=messages)
    assert knowing.last_prompt == "True"


@pytest.mark.parametrize(
    ("arguments", "rendered"),
    [
        ('{"city": "Zürich"}', '{"city": "Zürich"}'),
        ('{"mood": "\\ud83d"}', '{"mood": "\ufffd"}'),
        ('{"city": "Z', '"{\\"city\\": \\"Z"'),
        ("", "{}"),
    ],
)
def test_a_tool_call_and_its_result_reach_the_template(server, arguments, rendered):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "sunny"},
    ]
    assert server.chat(messages=messages).status == 200
    assert f'{{"name": "f", "arguments": {rendered}}}}}]</s>[tool]sunnyc1' in server.last_prompt


def test_our_own_message_is_valid_input(server):
    ours = server.chat().choice["message"] | {"tool_calls": [], "audio": None, "annotations": []}
    assert server.chat(messages=[ours]).status == 200
    assert server.last_prompt == "<s>[assistant]Hello</s>[assistant]"


def test_half_an_emoji_becomes_a_replacement_character(server):
    assert server.chat(messages=[{"role": "user", "content": "😀 \ud83d"}]).status == 200
    assert "😀 \ufffd</s>" in server.last_prompt


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages[0].content + 1 }}", "concatenate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for %}", "broken at line 1"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_fails_fails_only_chats(start_server, describe_engine, template, cause):
    server = start_server(describe_engine(chat_template=template))
    error = server.chat().error(400)
    assert error["param"] == "messages"
    assert cause in error["message"]
    assert server.complete().status == 200
