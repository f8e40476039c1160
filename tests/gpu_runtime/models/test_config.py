import contextlib
import json
import re

import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.models.load import load_model
from hostless.kernels.operations import Attention, Heads
from hostless.testbed.tiny_models import write_tiny_model

LINEAR = {"rope_type": "linear", "factor": 2.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


@pytest.fixture
def load(tmp_path, edit):
    def run(architecture="llama", **changes):
        folder = write_tiny_model(tmp_path, architecture)
        edit(folder / "config.json", **changes)
        return load_model(str(folder), load_format="dummy")

    return run


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_scaling": {"type": "linear", "factor": 2}},
        {"rope_theta": ..., "rope_parameters": LINEAR | {"rope_theta": 500}},
        {"rope_theta": None, "rope_scaling": None, "rope_parameters": LINEAR | {"rope_theta": 5e2}},
        {"rope_theta": ..., "rope_scaling": LINEAR, "rope_parameters": {"rope_theta": 500}},
        {"rope_scaling": LINEAR, "head_dim": 16, "hidden_size": 64.0, "hidden_act": "swish"},
        {"rope_scaling": LINEAR, "head_dim": None, "mlp_bias": None, "quantization_config": None},
        {"rope_scaling": LINEAR, "architectures": ..., "_name_or_path": "elsewhere"},
        {"rope_scaling": LINEAR, "architectures": ["LLaMAForCausalLM"], "model_type": ...},
    ],
    ids=str,
)
def test_spellings_of_one_config_give_one_program_and_digest(load, spelling):
    expected = load(rope_theta=500.0, rope_scaling=LINEAR)
    model = load(**{"rope_theta": 500} | spelling)
    assert (model.program, model.config_digest) == (expected.program, expected.config_digest)


def test_whatever_changes_the_logits_changes_the_digest(load):
    changes = [
        {},
        {"rope_theta": 10001},
        {"rope_scaling": LINEAR},
        {"rms_norm_eps": 1e-6},
        {"tie_word_embeddings": True},
        {"num_attention_heads": 8},
        {"architecture": "mistral"},
        {"architecture": "mistral", "sliding_window": 25},
    ]
    assert len({load(**change).config_digest for change in changes}) == len(changes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_the_same_model(folder, encoding):
    expected = load_model(str(folder))
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=4, ensure_ascii=False)
        path.write_text(text, encoding, newline="\r\n")
    model = load_model(str(folder))
    assert model.config_digest == expected.config_digest
    assert model.tokenizer_digest == expected.tokenizer_digest
    assert model.text.tokenizer_json.startswith(b"{")


@pytest.mark.parametrize(
    ("scaling", "positions"),
    [
        (None, 2048),
        (LINEAR, 4096),
        (LLAMA3 | {"original_max_position_embeddings": 256}, 2048),
        ({"type": "yarn", "factor": 4}, 8192),
        ({"type": "yarn", "factor": 4, "original_max_position_embeddings": 512}, 2048),
    ],
)
def test_rope_scaling_sets_the_context_length(load, scaling, positions):
    assert load(rope_scaling=scaling).max_positions == positions


@pytest.mark.parametrize(("given", "window"), [(..., 4096), (None, 0), (7, 7)])
def test_a_null_window_is_not_a_missing_one(load, given, window):
    operations = load("mistral", sliding_window=given).program.operations
    assert {op.window for op in operations if isinstance(op, Attention)} == {window}


def test_missing_head_sizes_follow_the_architecture(load):
    assert load(num_key_value_heads=...).program.heads == Heads(4, 4, 16)
    assert load("qwen3", head_dim=...).program.heads == Heads(4, 2, 128)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel.*Qwen3ForCausalLM"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "Classification.*not supported"),
        ({"architectures": ..., "model_type": "gemma\n2"}, "gemma.*not supported"),
        ({"architectures": ..., "model_type": ...}, "model_type is missing"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised.*awq"),
        ({"quantization": {"bits": 4}}, "quantised"),
        ({"hidden_act": "gelu"}, "gelu.*not supported"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type 'dynamic'"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"rope_scaling": {"factor": 4}}, "rope_scaling.rope_type is missing"),
        ({"rope_scaling": "yarn"}, "rope_scaling is 'yarn'"),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 0.5}}, "high_freq_factor"),
        ({"rope_parameters": {"full_attention": {}}}, "same RoPE"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_theta": float("nan")}, "rope_theta is nan"),
        ({"head_dim": 15}, "head_dim 15"),
        ({"hidden_size": 2048}, "head_dim 512"),
        ({"num_key_value_heads": 3}, "divisor"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
        ({"vocab_size": ...}, "vocab_size is missing"),
        ({"tie_word_embeddings": "false"}, "true or false"),
        ({"layer_types": ["full_attention"]}, "each of 2 layers"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_or_not_implemented_is_refused_by_name(folder, edit, refusal, changes, words):
    edit(folder / "config.json", **changes)
    assert re.search(f"config.json.*{words}", refusal(folder))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not valid JSON"),
        (b'{\n"a": 1,\n}', "not valid JSON.*line [23]"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
    ],
    ids=["empty", "comma", "deep", "list", "latin-1"],
)
def test_a_damaged_config_is_named(folder, refusal, content, words):
    (folder / "config.json").write_bytes(content)
    assert re.search(f"config.json.*{words}", refusal(folder))


@pytest.mark.parametrize("value", [None, 0, -1, 1.5, 10**400, float("inf"), True, "x", [[]], {}])
def test_no_value_of_any_key_escapes_as_a_traceback(tmp_path, value):
    scaling = {"type": "yarn", "factor": 2, "beta_fast": 8, "mscale": 1, "mscale_all_dim": 1}
    folder = write_tiny_model(tmp_path, "qwen3", use_sliding_window=True, rope_scaling=scaling)
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        original = json.loads((folder / name).read_text())
        spoilt = [{key: value} for key in original]
        spoilt += [{"rope_scaling": scaling | {key: value}} for key in scaling]
        for change in [*spoilt, {}]:
            (folder / name).write_text(json.dumps(original | change))
            with contextlib.suppress(HostlessError):
                assert load_model(str(folder)).max_positions > 0
