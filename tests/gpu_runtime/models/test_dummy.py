import numpy as np
import pytest
from tokenizers import Tokenizer

from hostless.gpu_runtime.models.decoder import program_tensors
from hostless.gpu_runtime.models.dummy import DummyWeights
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.weights import Dtype, to_float32
from hostless.kernels.operations import Tensor


def values(weights, tensor):
    return np.concatenate([to_float32(c, weights.dtype(tensor)) for _, c in weights.chunks(tensor)])


def test_weights_depend_on_the_seed_and_not_on_the_order_of_reading(folder):
    def read(seed, order):
        model = load_model(str(folder), load_format="dummy", seed=seed)
        tensors = program_tensors(model.program)[::order]
        return {tensor: values(model.weights, tensor).tobytes() for tensor in tensors}

    first = read(0, 1)
    assert read(0, -1) == first
    assert len({*first.values(), *read(-1, 1).values()}) == 2 * len(first)


@pytest.mark.parametrize("dtype", Dtype)
@pytest.mark.parametrize("shape", [(333, 63), (301, 28672)])
def test_a_matrix_keeps_a_vector_s_size(dtype, shape):
    matrix = values(DummyWeights(dtype, 0), Tensor("w", shape))
    assert matrix.shape == shape
    assert 0.5 < matrix.std() * shape[1] ** 0.5 < 1.5
    assert abs(matrix.mean()) < 0.05 * matrix.std()
    assert len({row.tobytes() for row in matrix}) == len(matrix)


@pytest.mark.parametrize(
    ("changes", "dtype"),
    [({"dtype": ..., "torch_dtype": "float16"}, Dtype.F16), ({"dtype": None}, Dtype.BF16)],
)
def test_a_deep_model_has_finite_logits(folder, edit, interpret, ids, changes, dtype):
    edit(folder / "config.json", num_hidden_layers=80, attention_bias=True, **changes)
    model = load_model(str(folder), load_format="dummy")
    assert model.weights.dtype(program_tensors(model.program)[0]) is dtype
    logprobs = interpret(model, ids[:16], kv_dtype=np.float16)
    assert 0.3 < logprobs.std() < 3


def test_a_config_alone_is_enough(folder, edit):
    edit(folder / "config.json", vocab_size=128256, eos_token_id=100)
    for path in set(folder.iterdir()) - {folder / "config.json"}:
        path.unlink()
    model = load_model(str(folder), load_format="dummy")
    tokenizer = Tokenizer.from_buffer(model.text.tokenizer_json)
    assert tokenizer.decode(tokenizer.encode("naïve 🦀").ids) == "naïve 🦀"
    assert model.vocab_size == tokenizer.get_vocab_size()
    assert model.text.end_ids == (tokenizer.token_to_id("<|im_end|>"),)
    assert "<|im_end|>" in model.text.chat_template


def test_an_unknown_load_format_is_refused(folder, refusal):
    assert "auto, safetensors, dummy" in refusal(folder, load_format="gguf")
