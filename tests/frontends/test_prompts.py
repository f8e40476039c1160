"""The fields and the flag that shape a chat's prompt."""

import pytest

from hostless.errors import HostlessError
from hostless.frontends.jobs import JobBuilder

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well, the "}]
TOOL = {
    "type": "function",
    "function": {
        "name": "find",
        "description": "Finds <é>.",
        "parameters": {"type": "object", "properties": {"z": {}, "a": {"type": "string"}}},
    },
}
TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}"
    '<tool_call>{"name": …, "arguments": …}</tool_call>{% endif %}'
    "{% for d in documents or [] %}{{ d.text }}{% endfor %}{{ mood }}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content | trim if trims else m.content }}"
    "{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{{ enable_thinking }}{% endif %}"
)
# Our request's fields, and the same in the keywords of `apply_chat_template`.
MODES = {
    "no turn": ({"add_generation_prompt": False}, {}),
    "continued": ({"continue_final_message": True}, {"continue_final_message": True}),
    "continued and trimmed": (
        {"continue_final_message": True, "chat_template_kwargs": {"trims": True}},
        {"continue_final_message": True, "trims": True},
    ),
    "variables": (
        {"chat_template_kwargs": {"mood": [1, None], "enable_thinking": False}},
        {"mood": [1, None], "enable_thinking": False, "add_generation_prompt": True},
    ),
    "effort": (
        {"reasoning_effort": "none"},
        {"enable_thinking": False, "add_generation_prompt": True},
    ),
    "tools": ({"tools": [TOOL]}, {"tools": [TOOL], "add_generation_prompt": True}),
    "documents": (
        {"documents": [{"text": "the a"}]},
        {"documents": [{"text": "the a"}], "add_generation_prompt": True},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_every_mode_gives_the_ids_of_transformers(request, describe_engine, kind):
    from transformers import PreTrainedTokenizerFast

    tokenizer = request.getfixturevalue(kind)
    oracle = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    engine = describe_engine(tokenizer, 4096)
    jobs = JobBuilder(engine.text, ["m"], TEMPLATE)
    ours, theirs = {}, {}
    for mode, (fields, keywords) in MODES.items():
        job = jobs.chat({"messages": CHAT, **fields}, engine.limits)
        ours[mode] = job.prompts[0].request.prompt
        theirs[mode] = oracle.apply_chat_template(
            CHAT, chat_template=TEMPLATE, return_dict=False, **keywords
        )
    assert ours == theirs
    assert len(set(map(tuple, ours.values()))) == len(MODES)


def test_special_tokens_are_added_as_asked(server):
    server.chat(add_special_tokens=True)
    assert server.last_prompt.startswith("<s><s>[user]")
    fields = {"add_special_tokens": False, "echo": True, "logprobs": 0, "max_tokens": 0}
    assert server.complete(**fields).choice["logprobs"]["text_offset"] == [0, 1]
    assert server.last_prompt == "Hi"


@pytest.mark.parametrize(
    "name",
    ["messages", "tools", "add_generation_prompt", "chat_template", "raise_exception", "range"],
)
def test_a_variable_replaces_neither_the_chat_nor_a_function(server, name):
    error = server.chat(chat_template_kwargs={name: []}).error(400)
    assert error["param"] == "chat_template_kwargs"
    assert name in error["message"]


def test_a_variable_is_data_and_is_never_rendered(start_server):
    server = start_server(chat_template="{{ mood }}")
    assert server.chat(chat_template_kwargs={"mood": "{{ 6 * 7 }}", "self": 1}).status == 200
    assert server.last_prompt == "{{ 6 * 7 }}"


@pytest.mark.parametrize(
    "fields",
    [
        {"documents": [{"text": "a"}]},
        {"reasoning_effort": "high"},
        {"continue_final_message": True},
        {"continue_final_message": True, "add_generation_prompt": True},
        {"chat_template": "{{ 1 }}"},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_what_would_not_reach_the_prompt_is_refused(start_server, fields):
    server = start_server(chat_template="{{ messages[0].role }}")
    assert server.chat(**fields).error(400)["param"] == next(iter(fields))
    assert server.chat(reasoning_effort="none", documents=[]).status == 200


def test_a_given_template_serves_a_model_that_has_none(start_server, describe_engine):
    server = start_server(describe_engine(chat_template=None), chat_template=TEMPLATE)
    assert server.chat().status == 200
    assert server.last_prompt == "<s>[user]Hi</s>[assistant]"


@pytest.mark.parametrize(("template", "cause"), [("\n{% for %}", "line 2"), (" ", "empty")])
def test_a_broken_given_template_is_an_error_at_start(describe_engine, template, cause):
    with pytest.raises(HostlessError, match=f"--chat-template .*{cause}"):
        JobBuilder(describe_engine().text, ["m"], template)
