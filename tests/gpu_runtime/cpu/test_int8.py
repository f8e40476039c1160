"""`--quantization int8` keeps the CPU device's promises, in every build that this CPU can run."""

import json

import numpy as np
import pytest

from hostless.errors import HostlessError
from hostless.frontends import LLM
from hostless.gpu_runtime.cpu.build import usable_builds
from hostless.kvfabric.block_names import BlockNames
from hostless.ringbuf.records import End
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support.engines import hosted
from support.links import KEY, generate, request
from support.numerics import (
    RAGGED,
    assert_matches_transformers,
    edited_tensors,
    outputs_alone,
    outputs_together,
    random_ids,
)
from support.quantised import dequantised_copy

BIASES = {"attention_bias": True, "mlp_bias": True}
CASES = {
    "bf16, whole groups": ("qwen3", {}),
    "f16, tied": ("mistral", RAGGED | {"dtype": "f16", "tie_word_embeddings": True}),
    "f32, sharded, every bias": ("llama", RAGGED | BIASES | {"dtype": "f32", "shards": 3}),
    "many groups": ("llama", {"hidden_size": 260, "intermediate_size": 1601, "head_dim": 16}),
    "experts": ("mixtral", RAGGED),
    "stacked experts, scaled embedding": ("granitemoe", RAGGED),
}
every_build = pytest.mark.parametrize("build", usable_builds(), ids=lambda build: build.name)


def int8(folder, build=None, **options):
    return hosted(folder, build, quantization="int8", **options)


def assert_every_build_matches_transformers(folder):
    expected = dequantised_copy(folder, folder.with_name("dequantised"))
    for build in usable_builds():
        with int8(folder, build) as engine:
            assert_matches_transformers(engine, expected, 100)


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "options"), CASES.values(), ids=CASES)
def test_logprobs_match_transformers_on_the_quantised_weights(tmp_path, architecture, options):
    assert_every_build_matches_transformers(
        write_tiny_model(tmp_path / "model", architecture, **options)
    )


@pytest.mark.slow
def test_an_outlier_leaves_its_group_intact_and_a_group_may_be_zero(tmp_path):
    folder = write_tiny_model(tmp_path / "model", dtype="f32")
    with edited_tensors(folder) as tensors:
        # In 8 bits, this one input would round the other 31 to nothing.
        tensors["model.norm.weight"][3] *= 100
        tensors["lm_head.weight"][:, 3] = 0
        tensors["model.layers.0.input_layernorm.weight"][:32] = 0
        tensors["model.layers.1.input_layernorm.weight"][:32] = 1e-38
    assert_every_build_matches_transformers(folder)


@pytest.mark.slow
def test_the_largest_products_do_not_overflow(tmp_path):
    folder = write_tiny_model(tmp_path / "model", dtype="f32")
    with edited_tensors(folder) as tensors:
        # The head's inputs and weights are all at their bound, and one row's signs all agree.
        for name, values in tensors.items():
            if "o_proj" in name or "down_proj" in name:
                values[...] = 0
        table = tensors["model.embed_tokens.weight"]
        table[...] = np.copysign(1, table)
        tensors["model.norm.weight"][...] = 1
        tensors["lm_head.weight"][...] = table * np.linspace(0.1, 0.2, len(table))[:, None]
    assert_every_build_matches_transformers(folder)


@every_build
@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_moe"])
def test_logprobs_do_not_depend_on_scheduling(tmp_path, build, architecture):
    folder = write_tiny_model(tmp_path, architecture, **RAGGED)
    style = {"logprobs": 5, "temperature": 0.9}
    requests = [request(random_ids(n), 24, seed=n, **style) for n in (125, 140, 1, 2, 3, 5, 33)]
    with int8(folder, build, threads=1, enable_prefix_caching=False) as engine:
        alone = outputs_alone(engine, requests)
        assert outputs_together(engine, requests) == alone
    with int8(folder, build, threads=3, max_num_batched_tokens=17, kv_cache_tokens=304) as engine:
        # Both prompts fit, and not both replies.
        assert outputs_together(engine, requests[:2]) == alone[:2]
        assert engine.status().preemptions > 0
        again = generate(engine, requests[0]) + generate(engine, requests[0])
    assert again[1].final.cached_tokens > 0
    assert [reply.outputs for reply in again] == [alone[0]] * 2


@every_build
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_row_that_is_not_finite_reaches_the_logits_through_the_head(tmp_path, build, poison):
    folder = write_tiny_model(tmp_path, dtype="f32", **RAGGED)
    with edited_tensors(folder) as tensors:
        tensors["model.norm.weight"][41] = poison
    with int8(folder, build) as engine:
        (reply,) = generate(engine, request([1, 2], 2))
    assert (reply.final.reason, reply.tokens) == (End.NOT_FINITE, [])


@every_build
def test_a_request_that_overflows_fails_alone(tmp_path, build):
    bad = VOCAB_SIZE - 1
    folder = write_tiny_model(tmp_path, dtype="f32", **RAGGED)
    with edited_tensors(folder) as tensors:
        # Only the bad token has this input, and the norm's weight makes it infinite.
        table = tensors["model.embed_tokens.weight"]
        table[:, 5], table[bad, 5] = 0, 100
        tensors["model.layers.0.input_layernorm.weight"][5] = 3e38
    prompts = [random_ids(length, below=bad) for length in (3, 20)]
    healthy = [request(prompt, 8, logprobs=5, logit_bias={bad: -100}) for prompt in prompts]
    with int8(folder, build, enable_prefix_caching=False) as engine:
        expected = outputs_alone(engine, healthy)
        first, failed, last = engine.generate_together(healthy[0], request([1, bad], 8), healthy[1])
    assert (failed.final.reason, failed.tokens) == (End.NOT_FINITE, [])
    assert [first.outputs, last.outputs] == expected


def test_it_takes_half_the_memory_and_shares_no_blocks_with_16_bits(tmp_path):
    folder = write_tiny_model(tmp_path, hidden_size=256, head_dim=16)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 16384}))
    sizes, keys = {}, {}
    for name in ("none", "int8"):
        with hosted(folder, load_format="dummy", quantization=name) as engine:
            outputs_together(engine, [request(random_ids(5), 2)])
            (sizes[name],) = (m.size for m in engine.device.memory_maps() if "weights" in m.path)
            keys[name] = BlockNames(KEY, engine.info.fingerprint).key
    assert 0.5 < sizes["int8"] / sizes["none"] < 0.58
    assert keys["int8"] != keys["none"]


def test_a_checkpoint_with_a_nan_is_refused_at_the_start(tmp_path):
    folder = write_tiny_model(tmp_path, dtype="f16")
    with edited_tensors(folder) as tensors:
        tensors["model.layers.1.mlp.up_proj.weight"][7, 9] = np.nan
    with pytest.raises(HostlessError, match=r"Row 7 of .*1\.mlp\.up_proj"), int8(folder):
        pass


def test_the_python_client_takes_it(tiny_model):
    prompt = random_ids(9)
    with int8(tiny_model) as engine:
        ((_, _, expected, _),) = outputs_together(engine, [request(prompt, 1, logprobs=1)])[0]
    with LLM(str(tiny_model), device="cpu", quantization="int8") as llm:
        (result,) = llm.generate(prompt, max_tokens=1, temperature=0, logprobs=1)
    assert result.outputs[0].logprobs[0].logprob == expected
