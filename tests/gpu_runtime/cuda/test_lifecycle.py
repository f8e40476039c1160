"""From launch to exit: a frozen host, a stop, a fault, and the cache of compiled code."""

import re
import shutil
from pathlib import Path

import pytest

from hostless.gpu_runtime.options import LOOPS
from hostless.kernels import cache
from support import soft_gpu
from support.clients import Stream, complete, health, text_of
from support.gpu_servers import GpuEngine, after_python, gpu_server
from support.numerics import random_ids
from support.processes import Frontend, frozen, wait_until

pytestmark = pytest.mark.slow

LAUNCH_LIMIT = 120  # of graphs that one execution of a graph may launch
RELEASES = {
    "cuMemAlloc": "cuMemFree",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuMemHostRegister": "cuMemHostUnregister",
    "cuModuleLoadData": "cuModuleUnload",
    "cuGraphCreate": "cuGraphDestroy",
    "cuEventCreate": "cuEventDestroy",
    "cuStreamCreate": "cuStreamDestroy",
    "cuDevicePrimaryCtxRetain": "cuDevicePrimaryCtxRelease",
}
STRAY_KV_POOL = """
from hostless.gpu_runtime.cuda import device
sound = device.Addresses
device.Addresses = lambda weights, pool, *rest: sound(weights, pool + 2**36, *rest)
"""
SHOW_OPENED_FILES = """
import sys
sys.addaudithook(lambda event, args: event == "open" and print("opened", args[0], flush=True))
"""


def calls_in(log):
    return [line.split()[1] for line in log.read_text().splitlines()]


@pytest.mark.parametrize("loop", ["persistent", "graph"])
def test_the_host_may_be_frozen_and_otherwise_only_queries_the_stream(gpu_model, tmp_path, loop):
    log = tmp_path / "calls"
    env = soft_gpu.environment(call_log=log)
    with gpu_server(gpu_model, loop, "--speculate", "off", env=env) as server:
        at_ready = len(calls_in(log))
        server.generate(random_ids(40), 4)
        with frozen(server.engine.tree[0]):
            before = server.status()
            server.generate(random_ids(5), LAUNCH_LIMIT + 10)
            assert server.status().steps - before.steps > LAUNCH_LIMIT
            assert health(server) == 200
        server.generate(random_ids(6), 4)
        assert set(calls_in(log)[at_ready:]) == {"cuStreamQuery"}
    server.assert_agrees()


@pytest.mark.parametrize("loop", LOOPS)
def test_a_stop_lets_a_request_finish_and_frees_everything_once_the_loop_has_ended(
    gpu_model, tmp_path, loop
):
    log = tmp_path / "calls"
    with (
        GpuEngine(gpu_model, loop, env=soft_gpu.environment(call_log=log)) as engine,
        Frontend(engine) as frontend,
        Stream(frontend, 20) as stream,
    ):
        at_ready = len(calls_in(log))
        engine.process.terminate()
        assert stream.ending() == "length"
        assert engine.finish() == 0
        assert re.search(rf"Device: .*soft GPU.*, {loop} loop, rings in pinned", engine.output())
        assert "WARNING" not in engine.output()

    calls = calls_in(log)
    for taking, releasing in RELEASES.items():
        assert calls.count(taking) == calls.count(releasing) > 0, taking
    is_release = [call.endswith(("Destroy", *RELEASES.values())) for call in calls[at_ready:]]
    assert is_release == sorted(is_release)


def test_a_device_that_will_not_end_is_left_to_the_exit(gpu_model, tmp_path):
    log = tmp_path / "calls"
    environment = soft_gpu.environment(call_log=log)
    with GpuEngine(gpu_model, "persistent", "--shutdown-timeout", 0, env=environment) as engine:
        at_ready = len(calls_in(log))
        with frozen(engine.device):
            engine.process.terminate()
            assert engine.finish() == 0
        assert "has not stopped" in engine.output()
    assert set(calls_in(log)[at_ready:]) == {"cuStreamQuery"}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_fault_is_named_in_the_log_and_turns_health_to_503(gpu_model, loop):
    with (
        GpuEngine(gpu_model, loop, launcher=after_python(STRAY_KV_POOL)) as engine,
        Frontend(engine) as frontend,
    ):
        assert health(frontend) == 200
        assert complete(frontend)[0] == 503
        assert engine.finish() == 1
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in engine.output().splitlines()[-1]
        wait_until(lambda: health(frontend) == 503, "/health to fail")


def start_and_answer(model, cache_home):
    """The text, the log, and the packages that the engine or a child of it imported."""
    settings = {"XDG_CACHE_HOME": str(cache_home), "PYTHONPROFILEIMPORTTIME": "1"}
    with (
        GpuEngine(model, "persistent", env=soft_gpu.environment() | settings) as engine,
        Frontend(engine) as frontend,
    ):
        log = engine.output()
        return text_of(frontend), log, set(re.findall(r"^import time:.*\| +(\w+)", log, re.M))


def test_a_warm_start_imports_no_compiler_and_a_damaged_cache_is_rebuilt(gpu_model, tmp_path):
    # A cache of its own, with only the entries that this model uses.
    own = tmp_path / "hostless" / "kernels"
    own.mkdir(parents=True)
    with GpuEngine(gpu_model, "persistent", launcher=after_python(SHOW_OPENED_FILES)) as engine:
        for path in map(Path, re.findall(r"^opened (.+)$", engine.output(), re.M)):
            if path.parent == cache.folder() and path.exists():
                shutil.copy(path, own)

    text, log, packages = start_and_answer(gpu_model, tmp_path)
    assert "Compiling" not in log
    assert "cuda" in packages
    assert not packages & {"triton", "torch"}

    cut, flipped = sorted(own.iterdir(), key=lambda path: path.stat().st_size)[:2]
    cut.write_bytes(cut.read_bytes()[:-1])
    damaged = bytearray(flipped.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    flipped.write_bytes(damaged)
    again, log, _ = start_and_answer(gpu_model, tmp_path)
    assert "Compiling 2 kernels" in log
    assert again == text
    assert "Compiling" not in start_and_answer(gpu_model, tmp_path)[1]
