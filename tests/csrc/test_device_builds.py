"""The CPU device under sanitizers, on other architectures and on older CPUs."""

import os
import platform
import resource
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.cpu.build import VARIABLE, CpuBuild, choose_build, usable_builds
from hostless.testbed.tiny_models import write_tiny_model
from support import native_builds
from support.engines import hosted
from support.links import PATIENCE, generate, request
from support.numerics import (
    RAGGED,
    assert_any_settings_give_valid_tokens,
    assert_matches_transformers,
    outputs_alone,
    outputs_together,
    random_ids,
)
from support.quantised import dequantised_copy

pytestmark = pytest.mark.slow
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

DEVICE = "hostless-cpu-device"
# The device's stderr must stay empty, so these leave out the features that the emulator warns of.
NEHALEM = "Nehalem"
SANDY_BRIDGE = "SandyBridge,-x2apic,-tsc-deadline"
HASWELL = "Haswell-noTSX,-x2apic,-tsc-deadline,-pcid,-invpcid"


def emulating(cpu):
    if not shutil.which("qemu-x86_64"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("NOT TESTED on older CPUs. Run: sudo apt-get install qemu-user")
    return ("qemu-x86_64", "-cpu", cpu)


# Indexes and lanes as in csrc/cpu/instruction_sets.h.
def on_x86(cpu, name, index, lanes):
    return CpuBuild(name, index, lanes, (*emulating(cpu), *choose_build().command))


def on_aarch64(name, index):
    return CpuBuild(name, index, 4, native_builds.build("aarch64", DEVICE))


def sanitized(variant, build):
    return replace(build, command=native_builds.build(variant, DEVICE))


def avx512_shapes(variant):
    return CpuBuild("avx512", 0, 16, native_builds.build(variant, f"{DEVICE}-wide"))


def case(name, make, *arguments, marks=()):
    return pytest.param((make, arguments), id=name, marks=marks)


@pytest.fixture(
    scope="module",
    params=[
        *(case(f"address-{each.name}", sanitized, "address", each) for each in usable_builds()),
        case("thread", sanitized, "thread", usable_builds()[0]),
        case("aarch64-neon", on_aarch64, "neon", 0),
        case("aarch64-portable", on_aarch64, "portable", 1),
        case("address-avx512-shapes", avx512_shapes, "address", marks=only_x86),
        case("nehalem-portable", on_x86, NEHALEM, "portable", 2, 4, marks=only_x86),
        case("haswell-avx2", on_x86, HASWELL, "avx2", 1, 8, marks=only_x86),
    ],
)
def build(request):
    make, arguments = request.param
    return make(*arguments)


@pytest.mark.parametrize(
    ("architecture", "options", "prompt_tokens"),
    [
        ("qwen3", {}, 270),
        ("mistral", {"dtype": "f16", "tie_word_embeddings": True, "intermediate_size": 801}, 40),
        ("llama", {"dtype": "f32", "attention_bias": True, "mlp_bias": True, "head_dim": 80}, 40),
        ("granitemoe", {}, 40),
    ],
    ids=["bf16", "f16", "f32", "experts"],
)
def test_logprobs_match_transformers(tmp_path, build, architecture, options, prompt_tokens):
    folder = write_tiny_model(tmp_path, architecture, **RAGGED | options)
    with hosted(folder, build) as engine:
        assert_matches_transformers(engine, folder, prompt_tokens)


def test_logprobs_do_not_depend_on_scheduling(tmp_path, build):
    folder = write_tiny_model(tmp_path, "mistral", sliding_window=100, **RAGGED)
    style = {"logprobs": 5, "temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.3}
    requests = [request(random_ids(length), 24, **style) for length in (250, 14, 1)]
    with hosted(folder, build, threads=1, enable_prefix_caching=False) as engine:
        alone = outputs_alone(engine, requests)
    with hosted(folder, build, threads=3, max_num_batched_tokens=17, kv_cache_tokens=304) as engine:
        assert outputs_together(engine, requests) == alone
        assert engine.status().preemptions > 0
        (again,) = generate(engine, requests[0])
    assert again.final.cached_tokens > 0
    assert again.outputs == alone[0]


def test_int8_matches_transformers_in_a_batch_as_alone(tmp_path, build):
    folder = write_tiny_model(tmp_path / "model", "qwen2", tie_word_embeddings=True, **RAGGED)
    requests = [request(random_ids(length), 3, logprobs=5) for length in (1, 2, 3, 4, 5)]
    with hosted(folder, build, quantization="int8", enable_prefix_caching=False) as engine:
        assert_matches_transformers(engine, dequantised_copy(folder, tmp_path / "expected"), 20)
        assert outputs_together(engine, requests) == outputs_alone(engine, requests)


def test_any_settings_give_valid_tokens(tmp_path, build):
    with hosted(write_tiny_model(tmp_path, num_hidden_layers=1, **RAGGED), build) as engine:
        assert_any_settings_give_valid_tokens(engine, requests=100)


@pytest.fixture
def no_core_files():
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, limits)


@only_x86
@pytest.mark.usefixtures("no_core_files")
def test_the_emulated_old_cpu_does_refuse_newer_instructions(tiny_model):
    with (
        pytest.raises(HostlessError, match="signal 4"),
        hosted(tiny_model, on_x86(NEHALEM, "avx2", 1, 8)) as engine,
    ):
        generate(engine, request([1], 1))


@only_x86
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        (NEHALEM, "portable"),
        (SANDY_BRIDGE, "portable"),
        (f"{HASWELL},-f16c", "portable"),
        (f"{HASWELL},-fma", "portable"),
        (HASWELL, "avx2"),
    ],
)
def test_start_up_chooses_the_fastest_build_that_the_cpu_can_run(monkeypatch, cpu, expected):
    monkeypatch.delenv(VARIABLE, raising=False)
    script = "from hostless.gpu_runtime.cpu import build; print(build.choose_build().name)"
    command = [*emulating(cpu), sys.executable, "-P", "-c", script]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE).strip() == expected
