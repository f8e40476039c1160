import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hostless.errors import HostlessError
from hostless.gpu_runtime.models.decoder import program_tensors
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.weights import CHUNK_BYTES, Dtype, from_float32, to_float32
from hostless.testbed.tiny_models import write_tiny_model

NORM = "model.norm.weight"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"


@pytest.fixture
def with_tensors(tmp_path):
    """A model rewritten by the format's own library; None removes a tensor."""

    def run(changes, **config):
        path = write_tiny_model(tmp_path, dtype="f32", **config) / "model.safetensors"
        save_file({k: v for k, v in (load_file(path) | changes).items() if v is not None}, path)
        return tmp_path

    return run


def test_chunks_are_bounded_whole_rows_of_each_tensor_s_own_type(with_tensors):
    table = np.random.default_rng(0).random((70_001, 64), np.float32).astype(np.float16)
    changes = {"model.embed_tokens.weight": table}
    folder = with_tensors(changes, vocab_size=len(table), tie_word_embeddings=True)
    model, expected = load_model(str(folder)), load_file(folder / "model.safetensors")
    for tensor in program_tensors(model.program):
        dtype, rows = model.weights.dtype(tensor), 0
        assert dtype is (Dtype.F16 if tensor.name in changes else Dtype.F32)
        for first, chunk in model.weights.chunks(tensor):
            assert (first, chunk.dtype) == (rows, np.uint16 if dtype is Dtype.F16 else np.float32)
            assert chunk.flags.c_contiguous
            assert chunk.nbytes <= CHUNK_BYTES
            rows += len(chunk)
            assert np.array_equal(to_float32(chunk, dtype), expected[tensor.name][first:rows])
        assert rows == tensor.shape[0]


def test_bf16_rounds_ties_to_even():
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -(1 + 2**-8 + 2**-20)])
    rounded = to_float32(from_float32(values, Dtype.BF16), Dtype.BF16)
    assert rounded.tolist() == [1, 1 + 2**-6, -(1 + 2**-7)]


def test_saved_frequencies_are_ignored(with_tensors):
    name = "model.layers.0.self_attn.rotary_emb.inv_freq"
    model = load_model(str(with_tensors({name: np.ones(8, np.float64)})))
    assert name not in {tensor.name for tensor in program_tensors(model.program)}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lm_head.weight": None}, "tie_word_embeddings"),
        ({NORM: None}, f"lacks '{NORM}'"),
        ({NORM: np.ones(63, np.float32)}, "shape (63,) and not (64,)"),
        ({NORM: np.ones(64, np.int8)}, "as 'I8'"),
        ({"model.layers.0.mlp.up_proj.bias": np.ones(160, np.float32)}, "up_proj.bias"),
        ({"odd\nname": np.ones(0, np.float32)}, "nothing would read"),
    ],
)
def test_every_tensor_is_accounted_for(with_tensors, refusal, changes, words):
    assert words in refusal(with_tensors(changes))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\0", "after its last tensor"),
        (lambda data: bytes(len(data)), "damaged header"),
        (lambda data: data.replace(b'"shape"', b'"sh\xffpe"', 1), "damaged header"),
        (lambda data: data.replace(b"[0, ", b"[2, ", 1), "offsets"),
        (lambda data: data.replace(b'"BF16"', b' "F32"', 1), "offsets"),
        (lambda data: b"<!DOCTYPE html><html>", "not a safetensors file"),
        (lambda data: LFS_POINTER, "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named(folder, refusal, spoil, words):
    path = folder / "model.safetensors"
    path.write_bytes(spoil(path.read_bytes()))
    message = refusal(folder)
    assert str(path) in message
    assert words in message


@pytest.mark.parametrize("spoil", [lambda path: os.truncate(path, 5000), os.remove])
def test_a_file_that_changes_during_loading_is_an_error(folder, spoil):
    model = load_model(str(folder))
    spoil(folder / "model.safetensors")
    with pytest.raises(HostlessError, match=r"model\.safetensors"):
        list(model.weights.chunks(program_tensors(model.program)[0]))


def test_a_missing_shard_or_index_is_named(tmp_path, refusal):
    folder = write_tiny_model(tmp_path, shards=3)
    (folder / "model-00002-of-00003.safetensors").unlink()
    assert "lacks 'model-00002-of-00003.safetensors'" in refusal(folder)
    (folder / "model.safetensors.index.json").unlink()
    assert "no model.safetensors.index.json" in refusal(folder)


def test_a_shard_outside_the_folder_is_refused(tmp_path, edit, refusal):
    outside = write_tiny_model(tmp_path / "other") / "model.safetensors"
    folder = write_tiny_model(tmp_path / "model", shards=2)
    for name in (str(outside), "../other/model.safetensors"):
        edit(folder / "model.safetensors.index.json", weight_map={NORM: name})
        assert "outside the model's folder" in refusal(folder)


@pytest.mark.parametrize("weight_map", [{}, {NORM: 1}, {NORM: "a\0b"}])
def test_a_damaged_index_is_named(tmp_path, refusal, weight_map):
    folder = write_tiny_model(tmp_path, shards=2)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert "no valid weight_map" in refusal(folder)


def test_a_tensor_in_two_shards_is_refused(tmp_path, refusal):
    first, second = sorted(write_tiny_model(tmp_path, shards=2).glob("*.safetensors"))
    second.write_bytes(first.read_bytes())
    assert f"and so does '{first.name}'" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pytorch_model.bin", "save_pretrained"),
        ("model-q4.gguf", "GGUF"),
        ("adapter_model.safetensors", "adapter"),
        ("consolidated.safetensors", "transformers version"),
        ("notes.txt", "--load-format dummy"),
    ],
)
def test_weights_in_another_format_are_named(folder, refusal, name, words):
    (folder / "model.safetensors").rename(folder / name)
    assert words in refusal(folder)
