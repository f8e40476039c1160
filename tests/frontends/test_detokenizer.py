import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from hostless.errors import HostlessError
from hostless.frontends.detokenizer import Detokenizer
from hostless.frontends.vocabulary import Vocabulary

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
FRAGMENTS = [" ", "  ", "the", " the", "a", "é", "😀", " 😀", "日", "\n", "<s>", "</s>", "<think>"]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8).map("".join)


@pytest.fixture(scope="module", params=["byte_level", "sentencepiece"])
def pair(request, describe_engine):
    tokenizer = request.getfixturevalue(request.param)
    return tokenizer, Vocabulary(describe_engine(tokenizer).text)


def one_by_one(vocabulary, ids, after=()):
    detokenizer = Detokenizer(vocabulary)
    detokenizer.continue_from(after)
    return "".join([*map(detokenizer.add, ids), detokenizer.finish()])


@quick
@given(texts)
def test_tokens_one_by_one_give_the_whole_decoding(pair, text):
    tokenizer, vocabulary = pair
    ids = tokenizer.encode(text).ids
    assert one_by_one(vocabulary, ids) == tokenizer.decode(ids)


@quick
@given(texts)
def test_a_reply_continues_its_prompt_wherever_that_ends(pair, text):
    tokenizer, vocabulary = pair
    ids = tokenizer.encode(text).ids
    for cut in range(len(ids) + 1):
        prompt = "".join(map(Detokenizer(vocabulary).add, ids[:cut]))
        assert prompt + one_by_one(vocabulary, ids[cut:], ids[:cut]) == tokenizer.decode(ids)


@quick
@given(st.lists(st.integers(0, 270), max_size=12))
def test_any_byte_level_ids_give_the_whole_decoding(byte_level, describe_engine, ids):
    assert one_by_one(Vocabulary(describe_engine().text), ids) == byte_level.decode(ids)


def test_sentencepiece_keeps_a_leading_space_only_after_text(sentencepiece, describe_engine):
    vocabulary = Vocabulary(describe_engine(sentencepiece).text)
    bos, a, the = map(sentencepiece.token_to_id, ["<s>", "▁a", "▁the"])
    assert one_by_one(vocabulary, [the], after=[bos, a, bos, bos, bos, bos]) == " the"
    assert one_by_one(vocabulary, [the], after=[bos]) == "the"


def test_a_stray_fallback_byte_spoils_no_character_beside_it(sentencepiece, describe_engine):
    vocabulary = Vocabulary(describe_engine(sentencepiece).text)
    assert one_by_one(vocabulary, [*"日".encode(), 0xFF, 0x0A]) == "日\ufffd\n"


@quick
@given(st.text(max_size=10).filter(lambda text: "▁" not in text))
def test_the_bytes_of_the_tokens_join_to_the_text(pair, text):
    tokenizer, vocabulary = pair
    ids = tokenizer.encode(f"x{text}", add_special_tokens=False).ids
    assert b"".join(map(vocabulary.token_bytes, ids)).lstrip() == f"x{text}".encode()


def test_a_metaspace_decoder_is_followed(describe_engine):
    tokenizer = Tokenizer(models.BPE({"▁a": 0, "b": 1, "▁": 2, "</s>": 3, "<|end|>": 4}, []))
    tokenizer.decoder = decoders.Metaspace()
    vocabulary = Vocabulary(describe_engine(tokenizer).text)
    assert one_by_one(vocabulary, [0, 1, 2, 0, 3]) == "ab  a"


def test_truncation_and_padding_in_the_tokenizer_file_are_ignored(byte_level, describe_engine):
    cutting = Tokenizer.from_str(byte_level.to_str())
    cutting.enable_truncation(4)
    cutting.enable_padding(length=64)
    vocabulary = Vocabulary(describe_engine(cutting).text)
    ids = vocabulary.encode("0123456789", add_special_tokens=True)
    assert ids == byte_level.encode("0123456789").ids


def test_a_damaged_tokenizer_is_named(describe_engine):
    with pytest.raises(HostlessError, match=r"tokenizer\.json cannot be read"):
        Vocabulary(describe_engine(tokenizer_json=b'{"model": ').text)
