import numpy as np
import pytest
from tokenizers import Tokenizer

from hostless.gpu_runtime.models.architectures import ARCHITECTURES
from hostless.testbed.tiny_models import END_ID, VOCAB_SIZE, write_tiny_model
from support import oracle

TEXT = "Hello, the world\0\t\r\n é 日本 🦀 \xad\x7f"


def test_the_seed_decides_the_weights(tmp_path):
    def weights(seed):
        return (write_tiny_model(tmp_path, seed=seed) / "model.safetensors").read_bytes()

    assert weights(0) == weights(0) != weights(1)


def test_any_text_encodes_and_a_four_byte_character_is_four_tokens(tmp_path):
    tokenizer = Tokenizer.from_file(str(write_tiny_model(tmp_path) / "tokenizer.json"))
    text = TEXT + "".join(map(chr, range(0x800)))
    assert tokenizer.decode(tokenizer.encode(text).ids) == text
    assert [len(tokenizer.encode(piece)) for piece in ("🦀", " world")] == [4, 1]
    assert tokenizer.get_vocab_size() == VOCAB_SIZE


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_transformers_builds_the_same_prompt(tmp_path, architecture):
    folder = write_tiny_model(tmp_path, architecture)
    prompt = f"<|im_start|>user\n{TEXT}<|im_end|>\n<|im_start|>assistant\n"
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prompt).ids
    assert oracle.chat_ids(folder, [{"role": "user", "content": TEXT}]) == ids
    assert oracle.tokenizer(folder).eos_token_id == END_ID


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"sliding_window": 25}, {"rope_theta": 12000.0}], ids=str)
def test_a_small_mistake_moves_the_likeliest_logprobs_beyond_the_tolerance(tmp_path, change):
    ids = np.random.default_rng(0).integers(0, VOCAB_SIZE, 64).tolist()
    right = oracle.logprobs(write_tiny_model(tmp_path / "right", "mistral"), ids)
    wrong = oracle.logprobs(write_tiny_model(tmp_path / "wrong", "mistral", **change), ids)
    assert np.abs(right.max(-1) - wrong.max(-1)).max() > 0.1


@pytest.mark.slow
def test_greedy_tokens_vary_and_follow_the_logprobs(tmp_path):
    folder, prompt = write_tiny_model(tmp_path, "mistral"), [5, 6, 7]
    tokens = oracle.greedy(folder, prompt, 40)
    assert oracle.logprobs(folder, prompt + tokens).argmax(-1)[2:-1].tolist() == tokens
    assert len(set(tokens)) > 15
