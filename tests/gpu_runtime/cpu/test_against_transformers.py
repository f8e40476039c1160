"""The device computes what `transformers` does, whatever the checkpoint's type and shape."""

import itertools

import numpy as np
import pytest

from hostless.gpu_runtime.cpu.build import usable_builds
from hostless.gpu_runtime.models.architectures import ARCHITECTURES
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support.engines import hosted
from support.links import request
from support.numerics import (
    RAGGED,
    assert_matches_transformers,
    edited_tensors,
    outputs_together,
    random_ids,
)

# The reply crosses from attention's second segment into its third.
PROMPT_TOKENS = 508
# Where two scores all but tie, keys in 16 bits can choose another expert. This has no such tie.
ROUTED_PROMPT_TOKENS = 120
SHORT = {"original_max_position_embeddings": 160}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def heads(query, kv, width):
    return {"num_attention_heads": query, "num_key_value_heads": kv, "head_dim": width}


CASES = {
    **{name: (name, {}) for name in ARCHITECTURES},
    "ragged bf16": ("qwen3", RAGGED),
    "ragged f16, tied": ("llama", RAGGED | {"dtype": "f16", "tie_word_embeddings": True}),
    "ragged f32, sharded": ("qwen2", RAGGED | {"dtype": "f32", "shards": 3}),
    "ragged experts, not renormalised, after a dense layer": (
        "qwen3_moe",
        RAGGED | {"moe_intermediate_size": 139, "norm_topk_prob": False, "mlp_only_layers": [0]},
    ),
    "ragged experts, all chosen": (
        "granitemoe",
        RAGGED | {"dtype": "f16", "num_experts_per_tok": 6},
    ),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "one layer": ("llama", {"num_hidden_layers": 1}),
    "every bias": ("llama", RAGGED | {"attention_bias": True, "mlp_bias": True}),
    "large epsilon": ("qwen3", {"rms_norm_eps": 0.1}),
    "linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3 | SHORT}),
    "yarn": ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0} | SHORT}),
    **{f"window {n}": ("mistral", {"sliding_window": n}) for n in (2, 256, 300, 2**31 - 1)},
    "window in one layer": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 10, "max_window_layers": 1},
    ),
    "64 heads of 8 in a group": ("llama", heads(64, 1, 8)),
    "7 heads of 20 in a group": ("qwen3", heads(14, 2, 20)),
    "3 heads of 80 in a group": ("mistral", heads(3, 1, 80) | {"sliding_window": None}),
    "ungrouped heads of 128": ("qwen3", heads(3, 3, 128)),
    "heads of 256": ("llama", heads(4, 1, 256)),
    "inputs of several slices": (
        "llama",
        {"hidden_size": 804, "intermediate_size": 1601, "head_dim": 16},
    ),
}
every_build = pytest.mark.parametrize("build", usable_builds(), ids=lambda build: build.name)


@pytest.mark.slow
@every_build
@pytest.mark.parametrize(("architecture", "options"), CASES.values(), ids=CASES)
def test_logprobs_match_transformers(tmp_path, build, architecture, options):
    folder = write_tiny_model(tmp_path, architecture, **options)
    routed = "num_experts_per_tok" in (folder / "config.json").read_text()
    with hosted(folder, build) as engine:
        assert_matches_transformers(
            engine, folder, ROUTED_PROMPT_TOKENS if routed else PROMPT_TOKENS
        )


@pytest.mark.slow
@every_build
def test_a_checkpoint_of_mixed_types_matches_transformers(tmp_path, build):
    import torch
    from safetensors.torch import load_file, save_file

    folder = write_tiny_model(tmp_path, dtype="f32", mlp_bias=True, attention_bias=True, **RAGGED)
    tensors = load_file(folder / "model.safetensors")
    # The parts that one matmul stacks get different types too.
    types = itertools.cycle([torch.bfloat16, torch.float16, torch.float32])
    mixed = {name: tensors[name].to(next(types), copy=True) for name in sorted(tensors)}
    save_file(mixed, folder / "model.safetensors", {"format": "pt"})
    with hosted(folder, build) as engine:
        assert_matches_transformers(engine, folder, 100)


@pytest.mark.slow
@every_build
def test_float16_weights_too_small_to_be_normal_still_count(tmp_path, build):
    folder = write_tiny_model(tmp_path, dtype="f16")
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"] *= np.float16(2**-13)
        tensors["model.norm.weight"] *= np.float16(2**13)
        assert np.mean(np.abs(tensors["lm_head.weight"]) < np.finfo(np.float16).tiny) > 0.9
    with hosted(folder, build) as engine:
        assert_matches_transformers(engine, folder, 100)


@pytest.mark.slow
def test_the_longest_context_matches_transformers(tiny_model):
    with hosted(tiny_model) as engine:
        assert_matches_transformers(engine, tiny_model, engine.info.limits.max_model_len - 8, 8)


def test_dummy_weights_follow_their_seed(tiny_model):
    def outputs(seed):
        with hosted(tiny_model, load_format="dummy", seed=seed) as engine:
            return outputs_together(engine, [request(random_ids(20), 10, logprobs=3)])

    assert outputs(1) == outputs(1) != outputs(2)


def test_embedding_rows_beyond_the_tokenizer_are_never_sampled_or_listed(tmp_path):
    folder = write_tiny_model(tmp_path, dtype="f32", vocab_size=VOCAB_SIZE + 61)
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"][VOCAB_SIZE:] *= 10
    styles = [{}, {"temperature": 1.0}, {"temperature": 1e9}, {"temperature": 1.0, "top_k": 2}]
    with hosted(folder) as engine:
        replies = outputs_together(engine, [request([7], 200, logprobs=20, **s) for s in styles])
    for _, token, _, alternatives in itertools.chain(*replies):
        assert max(token, *dict(alternatives)) < VOCAB_SIZE
        assert alternatives[0][1] < -1, "the extra rows should have been the likeliest"
