"""Runs the seeded simulation on the PTX of the 256-thread scheduler, on the soft GPU."""

import re
import subprocess
from pathlib import Path

import pytest

from hostless.gpu_runtime.cuda.loops.cubin import cached_cubin, headers
from hostless.gpu_runtime.cuda.loops.start import SCHEDULER_THREADS
from support import soft_gpu
from support.native_builds import build
from support.simulations import FIRST_CROWDED_SEED, FIRST_OVERLOADED_SEED, pulling_seed

pytestmark = pytest.mark.slow

SIMULATION = Path(__file__).with_name("simulation")
CAPABILITY = 90


def simulate_on_cpu(seeds):
    """`seeds` are the first, and how many."""
    command = [*build("plain", "simulate"), *map(str, seeds)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def simulate_on_gpu(seeds, included, folder):
    calls = {"simulation/gpu_calls.h": (SIMULATION / "gpu_calls.h").read_text()}
    source = (SIMULATION / "gpu_kernel.cu").read_text()
    cubin = folder / "simulate.cubin"
    cubin.write_bytes(cached_cubin(source, included | calls, CAPABILITY))
    return subprocess.run(
        [*build("plain", "simulate-on-gpu"), *map(str, seeds), cubin],
        env=soft_gpu.environment(capability=CAPABILITY, seed=seeds[0]),
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def ordinary():
    return 0, 8


@pytest.fixture(scope="module")
def crowded():
    """One seed with a step in which every thread has a request, and some have two."""
    for seed in range(FIRST_CROWDED_SEED, FIRST_CROWDED_SEED + 100):
        most = re.search(r"most decodes in a step (\d+)", simulate_on_cpu((seed, 1)))[1]
        if int(most) > SCHEDULER_THREADS:
            return seed, 1
    pytest.fail("no seed is crowded enough")


@pytest.fixture(scope="module")
def pulling():
    return pulling_seed(), 1


@pytest.fixture(scope="module")
def overloaded():
    return FIRST_OVERLOADED_SEED, 1


@pytest.mark.parametrize("scenario", ["ordinary", "crowded", "pulling", "overloaded"])
def test_256_threads_decide_as_the_cpu_does(scenario, request, tmp_path):
    seeds = request.getfixturevalue(scenario)
    result = simulate_on_gpu(seeds, headers(), tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == simulate_on_cpu(seeds)


def test_a_dropped_barrier_fails_the_simulation(crowded, tmp_path):
    included = headers()
    after_the_warps_sums = r"(shared_\[warp\] = through_mine;\s*)__syncthreads\(\);"
    faulty, count = re.subn(after_the_warps_sums, r"\1", included["cuda/block_team.h"])
    assert count == 1
    result = simulate_on_gpu(crowded, included | {"cuda/block_team.h": faulty}, tmp_path)
    assert result.stdout.startswith(f"seed {crowded[0]}")
    assert result.returncode == 1
    assert "failed: " in result.stderr
