import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from hostless.bench.prompts import WORDS, PromptMaker


def test_prompts_part_as_early_as_the_vocabulary_allows():
    maker = PromptMaker("abcde", random.Random(0))
    prompts = [tuple(maker.make(9)) for _ in range(125)]
    for depth in (1, 2, 3):
        assert len({prompt[:depth] for prompt in prompts[: 5**depth]}) == 5**depth


@pytest.mark.parametrize("length", [1, 2, 3, 4, 1000])
def test_a_prompt_has_the_length_asked_for(length):
    assert len(PromptMaker(WORDS, random.Random(0)).make(length)) == length


def test_no_word_is_listed_twice():
    assert len(set(WORDS)) == len(WORDS)


@pytest.mark.slow
def test_each_word_is_one_token_with_or_without_a_space_before_it():
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    texts = [space + word for word in WORDS for space in ("", " ")]
    assert [text for text in texts if len(tokenizer.encode(text).ids) != 1] == []
