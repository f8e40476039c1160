"""Each architecture's step program computes what `transformers` does."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hostless.gpu_runtime.models.architectures import ARCHITECTURES
from hostless.gpu_runtime.models.decoder import program_tensors
from hostless.gpu_runtime.models.load import load_model
from hostless.kernels import operations as ops
from hostless.testbed.tiny_models import write_tiny_model
from support import oracle

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
SHORT = {"original_max_position_embeddings": 64}
WINDOW = {"use_sliding_window": True, "sliding_window": 10}
CASES = {
    **{name: (name, {}) for name in ARCHITECTURES},
    "f16": ("llama", {"dtype": "f16"}),
    "f32 shards": ("qwen2", {"dtype": "f32", "shards": 3}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "one layer": ("llama", {"num_hidden_layers": 1}),
    "attention bias": ("llama", {"attention_bias": True}),
    "mlp bias": ("llama", {"mlp_bias": True}),
    "qwen3 bias": ("qwen3", {"attention_bias": True}),
    "bias that mistral ignores": ("mistral", {"attention_bias": True}),
    "own head_dim": ("llama", {"head_dim": 22}),
    "widest head": ("mistral", {"head_dim": 256, "num_key_value_heads": 1}),
    "ungrouped": ("llama", {"num_key_value_heads": None}),
    "large epsilon": ("qwen3", {"rms_norm_eps": 0.1}),
    "spare rows": ("qwen2", {"vocab_size": 400}),
    "no window": ("mistral", {"sliding_window": None}),
    "window unused": ("qwen2", {"sliding_window": 10, "max_window_layers": 0}),
    "later window": ("qwen2", {**WINDOW, "max_window_layers": 1}),
    "layer types": ("qwen3", {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}),
    "mistral layer types": (
        "mistral",
        {"head_dim": 16, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "shares of all experts": ("qwen3_moe", {"norm_topk_prob": False}),
    "dense layers among experts": (
        "qwen3_moe",
        {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "window in every layer": ("qwen3_moe", {**WINDOW, "max_window_layers": 1}),
    "mixtral window": ("mixtral", {"sliding_window": 10}),
    "granite bias and epsilon": ("granitemoe", {"attention_bias": True, "rms_norm_eps": 0.1}),
    "inner theta wins": ("llama", {"rope_parameters": {"rope_theta": 50.0}}),
    "linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3 | SHORT}),
    "yarn": ("qwen2", {"rope_parameters": YARN | SHORT}),
    "yarn with outer length": ("llama", {"rope_scaling": YARN, **SHORT}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "options"), CASES.values(), ids=CASES)
def test_logprobs_match_transformers(tmp_path, interpret, ids, architecture, options):
    folder = write_tiny_model(tmp_path, architecture, **options)
    ours = interpret(load_model(str(folder)), ids)
    np.testing.assert_allclose(ours, oracle.logprobs(folder, ids), atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_model_saved_again_by_transformers_is_the_same(tmp_path, interpret, ids, architecture):
    first = write_tiny_model(tmp_path / "a", architecture, rope_scaling=YARN | SHORT)
    oracle.model(first).save_pretrained(tmp_path / "b", max_shard_size="200KB")
    oracle.tokenizer(first).save_pretrained(tmp_path / "b")
    before, after = load_model(str(first)), load_model(str(tmp_path / "b"))
    assert after.config_digest == before.config_digest
    assert after.text.chat_template == before.text.chat_template
    assert np.array_equal(interpret(after, ids), interpret(before, ids))


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["both equal", "both different", "head only"])
def test_a_tied_checkpoint_with_a_head_matches_transformers(tmp_path, edit, interpret, ids, saved):
    folder = write_tiny_model(tmp_path, dtype="f32")
    edit(folder / "config.json", tie_word_embeddings=True)
    tensors = load_file(folder / "model.safetensors")
    if saved == "both equal":
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    if saved == "head only":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model = load_model(str(folder))
    embed, *_, head, _ = model.program.operations
    assert (head.weight == embed.table) == (saved != "both different")
    np.testing.assert_allclose(interpret(model, ids), oracle.logprobs(folder, ids), atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("theta", "head_dim"), [(1e4, 64), (5e5, 128), (1e6, 80)])
@pytest.mark.parametrize(
    "scaling",
    [
        None,
        {"type": "linear", "factor": 2.5},
        LLAMA3 | {"original_max_position_embeddings": 8192},
        LLAMA3 | {"factor": 32.0, "low_freq_factor": 1.5, "original_max_position_embeddings": 999},
        YARN,
        YARN | {"factor": None, "original_max_position_embeddings": 4096},
        YARN | {"attention_factor": 1.5, "beta_fast": 16, "beta_slow": 2, "truncate": False},
        YARN | {"factor": 40.0, "mscale": 0.7, "mscale_all_dim": 1.0},
    ],
    ids=str,
)
def test_frequencies_match_transformers_to_the_last_bits(folder, edit, theta, head_dim, scaling):
    from transformers import AutoConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    changes = {"rope_theta": theta, "head_dim": head_dim, "max_position_embeddings": 32768}
    edit(folder / "config.json", rope_scaling=scaling, **changes)
    angles = load_model(str(folder), load_format="dummy").program.operations[1]
    expected = LlamaRotaryEmbedding(AutoConfig.from_pretrained(folder))
    ours, theirs = np.float32(angles.frequencies.values), expected.inv_freq.numpy()
    # Torch's power is off by one unit in the last place now and then; ours is rounded correctly.
    np.testing.assert_array_max_ulp(ours, theirs, 4)
    assert (ours == theirs).mean() > 0.9
    assert angles.scale == np.float32(expected.attention_scaling)


@pytest.mark.slow
def test_a_real_model_matches_transformers(interpret):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = load_model(name)
    prompt = oracle.chat_ids(name, [{"role": "user", "content": "Name a river."}])
    np.testing.assert_allclose(interpret(model, prompt), oracle.logprobs(name, prompt), atol=2e-3)
    assert model.text.chat_template == oracle.tokenizer(name).chat_template
    assert model.text.special_tokens == oracle.tokenizer(name).special_tokens_map
    assert model.text.end_ids == (oracle.tokenizer(name).eos_token_id,)


def test_the_last_layer_finishes_only_the_rows_that_yield_logits(folder, interpret, ids):
    model = load_model(str(folder))
    some = interpret(model, ids, logit_rows=[3, 95])
    np.testing.assert_allclose(some, interpret(model, ids)[[3, 95]], atol=1e-4)
    matmuls = [op for op in model.program.operations if isinstance(op, ops.Matmul)]
    assert [op.input.rows for op in matmuls] == [ops.Rows.TOKENS] * 5 + [ops.Rows.LOGITS] * 4


def test_layers_share_buffers_and_a_tied_embedding_is_read_once(tmp_path):
    def outputs(layers):
        folder = tmp_path / str(layers)
        write_tiny_model(folder, num_hidden_layers=layers, tie_word_embeddings=True)
        program = load_model(str(folder)).program
        assert len(program_tensors(program)) == 9 * layers + 2
        return {op.output for op in program.operations if hasattr(op, "output")}

    assert outputs(2) == outputs(5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_keys_and_values_in_16_bits_stay_well_inside_the_tolerance(
    tmp_path, interpret, ids, architecture
):
    model = load_model(str(write_tiny_model(tmp_path, architecture)))
    error = np.abs(interpret(model, ids * 4, kv_dtype=np.float16) - interpret(model, ids * 4)).max()
    assert 0 < error < 0.025
