"""Configs and checkpoints of models with experts."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.weight_reader import WeightReader, program_weights
from hostless.kernels.operations import MixExperts
from hostless.testbed.tiny_models import write_tiny_model
from support import oracle

MIXTURES = ["mixtral", "qwen3_moe", "granitemoe"]
FUSED = "model.layers.0.block_sparse_moe.input_linear.weight"


def weights_digest(model):
    weights = program_weights(model.program)
    reader = WeightReader(weights, model.weights)
    for weight in weights:
        list(reader.chunks(weight))
    return reader.digest()


@pytest.mark.parametrize(
    ("architecture", "config", "weights"),
    [
        ("llama", "203ffcb6e5aa4d38d5ac33299efaf18c", "25b9e39fb7e4ae5f779ac88306d3c327"),
        ("mistral", "ac6bb48b81cbf133366d7361da3699c8", "25b9e39fb7e4ae5f779ac88306d3c327"),
        ("qwen2", "0cceb6e13b46ca7046f4949df2926936", "56d1a4e752bd05bbdef8d9d1e8c962aa"),
        ("qwen3", "bea55d9ac9db4abab6e7e27908075a62", "037faecce3a238ac221458f8a6d1032c"),
    ],
)
def test_dense_models_keep_the_digests_that_pools_have_stored_blocks_under(
    tmp_path, architecture, config, weights
):
    model = load_model(str(write_tiny_model(tmp_path, architecture)))
    assert (model.config_digest, weights_digest(model)) == (config, weights)


@pytest.mark.parametrize(
    ("architecture", "change", "name"),
    [
        ("mixtral", {"num_experts_per_tok": 3}, "num_experts_per_tok"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3_moe", {"mlp_only_layers": [0]}, "layers with experts"),
        ("granite", {"logits_scaling": 2}, "logits multiplier"),
        ("granitemoe", {"residual_multiplier": 1}, "residual multiplier"),
    ],
)
def test_a_setting_changes_the_digest_and_is_named(tmp_path, edit, architecture, change, name):
    before = load_model(str(write_tiny_model(tmp_path, architecture)))
    edit(tmp_path / "config.json", **change)
    after = load_model(str(tmp_path), load_format="dummy")
    assert after.config_digest != before.config_digest
    differing = after.named_settings["config"].items() - before.named_settings["config"].items()
    assert list(dict(differing)) == [name]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", MIXTURES)
def test_experts_fused_by_transformers_are_the_same_model(tmp_path, architecture):
    first = write_tiny_model(tmp_path / "a", architecture, dtype="f32")
    oracle.model(first).save_pretrained(tmp_path / "b", save_original_format=False)
    oracle.tokenizer(first).save_pretrained(tmp_path / "b")
    saved = load_file(tmp_path / "b" / "model.safetensors")
    assert {each.ndim for name, each in saved.items() if name.endswith("gate_up_proj")} == {3}
    published, fused = load_model(str(first)), load_model(str(tmp_path / "b"))
    assert (fused.program, weights_digest(fused)) == (published.program, weights_digest(published))


@pytest.mark.parametrize("architecture", MIXTURES)
def test_dummy_experts_all_differ_and_give_finite_logits(tmp_path, interpret, ids, architecture):
    model = load_model(str(write_tiny_model(tmp_path, architecture)), load_format="dummy")
    mix = next(op for op in model.program.operations if isinstance(op, MixExperts))
    values = {rows.tobytes() for part in mix.down.parts for _, rows in model.weights.chunks(part)}
    assert len(values) == mix.down.experts > 1
    assert 0.3 < interpret(model, ids[:16]).std() < 3


@pytest.mark.parametrize(
    ("architecture", "changes", "words"),
    [
        ("mixtral", {"num_experts_per_tok": 5}, "num_experts_per_tok is 5.*1 to 4"),
        ("mixtral", {"num_local_experts": 0}, "num_local_experts is 0"),
        ("qwen3_moe", {"num_experts": 1025}, "num_experts is 1025.*1024"),
        ("qwen3_moe", {"mlp_only_layers": "0"}, "mlp_only_layers.*list of layer numbers"),
        ("qwen3_moe", {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ("granitemoe", {"residual_multiplier": 0}, "residual_multiplier is 0"),
        ("granitemoe", {"model_type": "granitemoeshared"}, "granitemoeshared.*not supported"),
        ("qwen3_moe", {"architectures": ["Qwen2MoeForCausalLM"]}, "Qwen2Moe.*not supported"),
        ("granitemoe", {"num_local_experts": 9}, r"router.layer.weight of shape \(6, 64\)"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "lacks 'model.layers.1.mlp.gate_proj"),
        ("mixtral", {"intermediate_size": 8}, r"block_sparse_moe.experts.0.w1.weight of shape"),
        ("granitemoe", {"intermediate_size": 8}, r"input_linear.weight\[0, 0:40\] of shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_is_refused_by_name(tmp_path, edit, refusal, architecture, changes, words):
    edit(write_tiny_model(tmp_path, architecture) / "config.json", **changes)
    assert re.search(words, refusal(tmp_path))


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        (FUSED, (7, 80, 64), r"input_linear.weight\[6, 0:40\].*nothing would read"),
        (FUSED, (6, 81, 64), r"input_linear.weight' of shape \(6, 81, 64\)"),
        (FUSED, (480, 64), r"input_linear.weight' of shape \(480, 64\)"),
        ("model.layers.0.mlp.experts.0.up_proj.weight", (40, 64), "and so does"),
        ("model.layers.0.shared_mlp.input_linear.weight", (80, 64), "nothing would read"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named_as_the_file_has_it(
    tmp_path, refusal, name, shape, words
):
    path = write_tiny_model(tmp_path, "granitemoe", dtype="f32") / "model.safetensors"
    save_file(load_file(path) | {name: np.zeros(shape, np.float32)}, path)
    assert re.search(words, refusal(tmp_path))
