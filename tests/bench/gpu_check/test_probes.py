"""The probes notice what is wrong, and those that measure run at a tiny shape."""

import msgspec
import numpy as np
import pytest

from hostless.bench.gpu_check.correctness import kernels, loops
from hostless.bench.gpu_check.probe import ProbeError
from hostless.bench.gpu_check.probes import rowwise
from hostless.bench.gpu_check.rig import Mismatch
from hostless.bench.gpu_check.speed.bandwidth import BLOCK_BYTES, bandwidth
from hostless.bench.gpu_check.speed.matmuls import matmuls
from hostless.bench.gpu_check.speed.operations import operations
from hostless.bench.gpu_check.speed.serving import decode
from hostless.bench.gpu_check.speed.shapes import DTYPE, LLAMA_3_8B, RepeatedWeights, Workload
from hostless.gpu_runtime.models.weights import to_float32
from hostless.kernels.operations import Tensor
from hostless.ringbuf.records import Token
from support import soft_gpu

SIZES = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
LIMITS = {"max_num_seqs": 4, "max_num_batched_tokens": 32, "kv_cache_tokens": 8192}
TINY = msgspec.to_builtins(
    Workload(
        config=LLAMA_3_8B | SIZES,
        options=LIMITS,
        prompt_tokens=4,
        streams=2,
        long_prompt_tokens=40,
        window_seconds=0.2,
    )
)


@pytest.fixture(autouse=True)
def on_the_soft_gpu():
    with soft_gpu.installed():
        yield


def figures_of(findings):
    return {name: value for each in findings for name, value in each.items()}


@pytest.mark.slow
def test_a_kernel_that_disagrees_fails_its_family_and_the_other_cases_still_run(monkeypatch):
    def wrong(gpu):
        raise Mismatch("3 values are off")

    monkeypatch.setattr(rowwise, "CASES", {"wrong": wrong, "right": rowwise.CASES["embed bf16"]})
    found = []
    with pytest.raises(ProbeError, match="1 of 2 cases failed, first wrong: 3 values are off"):
        found.extend(kernels.cases("rowwise"))
    assert figures_of(found) == {"wrong": "3 values are off", "right": 0}


def test_logprobs_may_change_places_but_not_values_and_a_greedy_token_must_be_the_best():
    def error(logprob, alternatives, reference_logprob):
        reference = Token(1, 7, reference_logprob, ((8, -1.0), (7, -1.01), (9, -3.0)), 0)
        return max(loops.logprob_errors(Token(1, 7, logprob, alternatives, 0), reference))

    close = ((7, -1.0), (8, -1.01), (9, -3.0))
    assert error(-1.0, close, -1.01) < loops.TOLERANCE
    assert error(-1.0, close, -3.0) == 2
    assert error(-3.0, close, -3.0) == 2
    assert error(-1.0, (*close[:2], (9, -4.0)), -1.01) == 1


def test_repeated_weights_have_the_tensors_shape_and_look_random():
    weights, tensor = RepeatedWeights(), Tensor("any", (2500, 4096))
    first, second = (
        to_float32(np.concatenate([rows for _, rows in weights.chunks(tensor)]), DTYPE)
        for _ in range(2)
    )

    assert first.shape == tensor.shape
    assert 0.5 < first.std() * 4096**0.5 < 2
    assert (first == second).mean() < 0.01


@pytest.mark.slow
def test_bandwidth_is_the_better_of_two_methods():
    figures = figures_of(bandwidth(2 * BLOCK_BYTES))

    rates = figures["read_bytes_per_second"], figures["copy_bytes_per_second"]
    assert figures["bytes_per_second"] == max(rates) > min(rates) > 0


@pytest.mark.slow
def test_decode_and_prefill_are_measured_through_an_engine():
    figures = figures_of(decode(TINY, "persistent"))

    for name, streams in (("idle", 1), ("busy", 1), ("batch", 2)):
        window = figures[name]
        assert window["streams"] == streams
        assert window["tokens_per_second"] > 0
        assert 0 < window["mean_gap_us"] <= window["longest_gap_since_start_us"]
    assert figures["prefill"]["tokens"] == 40
    assert figures["graphs"]["nodes"] > figures["graphs"]["graphs"] > 1


@pytest.mark.slow
def test_every_launch_of_a_step_is_in_its_breakdown():
    figures = figures_of(operations(TINY))

    assert {name: step["tokens"] for name, step in figures.items()} == {
        "decode": 1,
        "batch": 2,
        "prefill": 32,
    }
    for step in figures.values():
        assert sum(each["launches"] for each in step["operations"].values()) == step["launches"]
        assert step["operations"]["gate_proj+up_proj"]["launches"] == 2


@pytest.mark.slow
def test_each_matmul_of_a_prefill_is_timed(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # cuBLAS takes a real GPU
    figures = figures_of(matmuls(TINY))

    assert {name: (sizes[0]["outputs"], sizes[0]["inputs"]) for name, sizes in figures.items()} == {
        "q_proj+k_proj+v_proj": (128, 64),
        "o_proj": (64, 64),
        "gate_proj+up_proj": (320, 64),
        "down_proj": (64, 160),
    }
    assert [(size["rows"], size["cublas_us"]) for size in figures["o_proj"]] == [
        (10, None),
        (32, None),
    ]
