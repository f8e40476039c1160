import json

import msgspec
import pytest
from tokenizers import Tokenizer

from hostless.gpu_runtime.models.load import load_model
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support import oracle

NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]


def text_of(folder):
    return load_model(str(folder)).text


@pytest.mark.parametrize(
    ("jinja", "in_config", "in_json", "expected"),
    [
        ("jinja é\r\n", None, None, "jinja é\n"),
        ("jinja", "config", "json", "jinja"),
        (None, "config", "json", "config"),
        (None, NAMED, None, "named"),
        (None, NAMED[:1], None, None),
        (None, None, "json", "json"),
        (None, None, None, None),
    ],
)
def test_the_template_is_found_wherever_it_is(folder, edit, jinja, in_config, in_json, expected):
    edit(folder / "tokenizer_config.json", chat_template=in_config)
    if jinja:
        (folder / "chat_template.jinja").write_bytes(jinja.encode("utf-8-sig"))
    if in_json:
        edit(folder / "chat_template.json", chat_template=in_json)
    assert text_of(folder).chat_template == expected


def test_a_tool_template_is_found_and_renames_no_block(folder, edit):
    edit(folder / "tokenizer_config.json", chat_template="named")
    without = load_model(str(folder))
    assert b"tool_template" not in msgspec.msgpack.encode(without.text)
    edit(folder / "tokenizer_config.json", chat_template=NAMED)
    named = load_model(str(folder))
    assert (named.text.tool_template, named.tokenizer_digest) == ("tools", without.tokenizer_digest)
    (folder / "chat_template.jinja").write_text("jinja")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("in a file")
    assert text_of(folder).tool_template == "in a file"


@pytest.mark.slow
@pytest.mark.parametrize("decoder", [..., {}])
def test_special_tokens_match_transformers(folder, edit, decoder):
    edit(
        folder / "tokenizer_config.json",
        bos_token={"__type": "AddedToken", "content": "<|im_start|>"},
        unk_token=None,
        add_bos_token=False,
        extra_special_tokens={"image_token": "<|endoftext|>"},
        added_tokens_decoder=decoder,
    )
    edit(folder / "special_tokens_map.json", eos_token={"content": "<|endoftext|>"})
    assert text_of(folder).special_tokens == oracle.tokenizer(folder).special_tokens_map


@pytest.mark.slow
def test_tokens_added_only_in_the_tokenizer_config_encode_as_in_transformers(tmp_path, edit):
    folder = write_tiny_model(tmp_path, vocab_size=VOCAB_SIZE + 10)
    added = {
        "2": {"content": "<|im_end|>", "special": True},
        str(VOCAB_SIZE + 1): {"content": "<done>", "special": True},
        str(VOCAB_SIZE): {"content": "<tool>", "special": False, "lstrip": True},
    }
    edit(folder / "tokenizer_config.json", added_tokens_decoder=added, eos_token="<done>")
    model, text = load_model(str(folder)), "a <tool> b<done><|im_end|>"
    ids = Tokenizer.from_buffer(model.text.tokenizer_json).encode(text).ids
    assert ids == oracle.tokenizer(folder).encode(text)
    assert (model.vocab_size, model.text.end_ids) == (VOCAB_SIZE + 2, (2, VOCAB_SIZE + 1))


def test_end_ids_are_the_union_of_all_three_files(folder, edit):
    edit(folder / "generation_config.json", eos_token_id=[7, 8, -1, VOCAB_SIZE])
    edit(folder / "config.json", eos_token_id=0)
    assert text_of(folder).end_ids == (0, 2, 7, 8)


def test_sampling_defaults_are_those_that_the_file_sets(folder, edit, refusal):
    assert text_of(folder).sampling_defaults == {}
    given = {"temperature": 0.6, "top_k": 20, "min_p": 0.0, "repetition_penalty": 1.05}
    edit(folder / "generation_config.json", do_sample=False, top_p=None, num_beams=4, **given)
    assert text_of(folder).sampling_defaults == given
    edit(folder / "generation_config.json", top_p=95)
    assert "generation_config.json: top_p is 95" in refusal(folder)


def test_embedding_rows_beyond_the_tokenizer_are_outside_the_vocabulary(tmp_path):
    model = load_model(str(write_tiny_model(tmp_path, vocab_size=512)))
    assert (model.vocab_size, model.program.operations[-1].logits.width) == (VOCAB_SIZE, 512)


def test_an_added_token_without_a_row_is_outside_the_vocabulary(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["[PAD]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert load_model(str(folder)).vocab_size == tokenizer.token_to_id("[PAD]")


def test_a_tokenizer_whose_words_have_no_rows_is_refused(tmp_path, refusal):
    message = refusal(write_tiny_model(tmp_path, vocab_size=300))
    assert f"{VOCAB_SIZE} ids but the model has 300" in message


def test_a_unigram_vocabulary_is_counted(folder):
    model = {"type": "Unigram", "vocab": [["a", -1.0], ["b", 0], ["<|im_end|>", 0], ["c", -2]]}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    assert load_model(str(folder)).vocab_size == 4


def test_the_digest_follows_the_tokenizer_and_the_template(folder, edit):
    digests = {load_model(str(folder)).tokenizer_digest}
    edit(folder / "tokenizer.json", normalizer={"type": "NFC"})
    digests.add(load_model(str(folder)).tokenizer_digest)
    edit(folder / "tokenizer_config.json", chat_template="other")
    assert len(digests | {load_model(str(folder)).tokenizer_digest}) == 3


def test_a_damaged_or_missing_tokenizer_is_named(folder, refusal):
    path = folder / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:-20])
    assert "tokenizer.json is not a valid tokenizer" in refusal(folder)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(folder)
    path.rename(folder / "tokenizer.model")
    assert "save_pretrained" in refusal(folder)
