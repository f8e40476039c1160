"""Runs the simulation and the directed cases in each variant of the build."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.native_builds import VARIANTS, build

pytestmark = pytest.mark.slow

SEEDS = {"plain": 3000, "address": 300, "thread": 100, "aarch64": 300}
THREADS = 3


def fail(command, result):
    message = f"Exit status {result.returncode}. Replay: {shlex.join(command)}\n{result.stderr}"
    pytest.fail(message, pytrace=False)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def simulate(variant, seeds, threads=1):
    """Returns each seed's digest of decisions, and how often each situation was reached."""
    program = build(variant, "simulate")
    result = run(*program, "0", str(seeds), str(threads))
    if result.returncode != 0:
        started = re.findall(r"^seed (\d+)", result.stdout, re.M) or ["0"]
        fail([*program, started[-1], "1", str(threads)], result)
    digests = dict(re.findall(r"^seed (\d+) (\w+)$", result.stdout, re.M))
    assert len(digests) == seeds
    return digests, dict(re.findall(r"^reached (\w+) (\d+)$", result.stdout, re.M))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_simulation_holds_and_reaches_every_situation(variant):
    digests, reached = simulate(variant, SEEDS[variant])
    assert reached
    assert [name for name, count in reached.items() if count == "0"] == []
    replayed, _ = simulate("plain", min(SEEDS.values()))
    assert replayed.items() <= digests.items(), "a seed must replay in any build"


@pytest.mark.parametrize("variant", ["plain", "thread"])
def test_a_team_of_threads_decides_as_the_serial_team_does(variant):
    assert simulate(variant, 6, THREADS) == simulate(variant, 6)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_directed_cases_pass(variant):
    program = build(variant, "cases")
    result = run(*program)
    if result.returncode != 0:
        fail([*program, *result.stdout.split()[-1:]], result)
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("*_cases.cpp"))
    assert result.stdout.split() == sorted(re.findall(r"^TEST\((\w+)\)", sources, re.M))


def test_the_step_benchmark_runs():
    program = build("plain", "scheduler-step")
    result = run(*program)
    if result.returncode != 0:
        fail(program, result)
    assert re.search(r"^all +20000( +\d+\.\d){3}$", result.stdout, re.M)
