"""What `--device cuda` refuses, and what `--device auto` does instead."""

import ctypes.util
import json
import re

import pytest

from hostless.bench.gpu_check.speed.shapes import LLAMA_3_8B
from support import soft_gpu
from support.clients import text_of
from support.gpu_servers import FLAGS, GpuEngine, after_python
from support.processes import HOSTLESS, Engine, Serve, run_hostless

pytestmark = pytest.mark.slow

MIB = 2**20
UNFIT = {
    "old driver": ({"driver_version": 12040}, r"CUDA 12\.4 and Hostless needs 13\.0; install"),
    "old chip": ({"capability": 75}, "is sm_75 and Hostless needs sm_80"),
    "watchdog": ({"watchdog": True}, "drives a display.*--loop host"),
}


def without(package):
    return after_python(f"import sys; sys.modules[{package!r}] = None")


def refusal(model, *flags, env, launcher=HOSTLESS):
    words = ["engine", model, "--listen", "0", "--device", "cuda", "--loop", "graph", *flags]
    result = run_hostless(*words, env=env, launcher=launcher)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    (line,) = [line for line in result.stderr.splitlines() if " INFO No KV blocks " not in line]
    return line


def log_of_auto(model, **options):
    with Engine(model, "--device", "auto", "--loop", "graph", **options) as engine:
        assert "Device: CPU" in engine.output()
        return engine.output()


@pytest.mark.parametrize(("settings", "reason"), UNFIT.values(), ids=UNFIT)
def test_an_unfit_gpu_is_refused_or_passed_over_with_the_reason(gpu_model, settings, reason):
    environment = soft_gpu.environment(**settings)
    assert re.search(reason, refusal("./unread", env=environment))
    assert re.search(f"WARNING Using the CPU.*{reason}", log_of_auto(gpu_model, env=environment))


@pytest.mark.parametrize("package", ["cuda", "triton"])
def test_a_gpu_without_the_extra(gpu_model, package):
    options = {"env": soft_gpu.environment(), "launcher": without(package)}
    assert "with its `cuda` extra" in refusal("./unread", **options)
    assert "with its `cuda` extra" in log_of_auto(gpu_model, **options)


def test_a_driver_that_shows_no_gpu(gpu_model):
    environment = soft_gpu.environment(devices=0)
    assert "shows no GPU (CUDA_VISIBLE_DEVICES is '')" in refusal("./unread", env=environment)
    assert "WARNING" not in log_of_auto(gpu_model, env=environment)


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_without_a_driver_auto_takes_the_cpu_quietly_and_imports_nothing_for_a_gpu(gpu_model):
    assert "no NVIDIA driver" in refusal("./unread", env={})
    log = log_of_auto(gpu_model, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "WARNING" not in log
    packages = set(re.findall(r"^import time:.*\| +(\w+)", log, re.M))
    assert "numpy" in packages
    assert not packages & {"cuda", "triton", "torch"}


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_memory_that_others_hold_is_an_error_and_no_reason_to_take_the_cpu(gpu_model, device):
    environment = soft_gpu.environment(memory=512 * MIB, memory_taken=256 * MIB)
    line = refusal(gpu_model, "--device", device, env=environment)
    assert re.search(r"0\.92 asks for 471 MiB, and only 256 MiB of the 512 MiB .* to 0\.5,", line)


def test_a_model_that_is_too_large(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_3_8B))
    line = refusal(tmp_path, "--load-format", "dummy", env=soft_gpu.environment(memory=512 * MIB))
    assert re.search(r"\(15\.0 GiB for its weights\) and .* has 512 MiB; serve a smaller", line)


def test_the_host_loop_runs_under_a_watchdog(gpu_model):
    with GpuEngine(gpu_model, "host", env=soft_gpu.environment(watchdog=True)) as engine:
        assert "host loop" in engine.output()


def test_serve_takes_a_usable_gpu_and_fills_its_share_with_kv(gpu_model):
    sizes = FLAGS[: FLAGS.index("--kv-cache-tokens")]
    flags = ["--device", "auto", "--gpu-memory-utilization", 0.5, *sizes]
    with Serve(gpu_model, *flags, env=soft_gpu.environment(memory=256 * MIB)) as server:
        assert text_of(server)
        device = re.search(r"soft GPU.*persistent loop.*KV cache: (\d+) tokens", server.output())
        token_bytes = 2 * 2 * 2 * 16 * 2
        # Half the memory, less 16 MiB of reserve and a little more than that for the scheduler.
        assert 88 * MIB < int(device[1]) * token_bytes < 96 * MIB
        server.process.terminate()
        assert server.finish() == 0
