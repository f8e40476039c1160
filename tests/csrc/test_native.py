"""Runs the simulation and the directed cases in each variant of the build."""

import re
import shlex
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest

from hostless.bench import scheduler_step
from support.native_builds import VARIANTS, build
from support.simulations import FIRST_KV_SEED, FIRST_OVERLOADED_SEED, pulling_seed, situations

pytestmark = pytest.mark.slow

SEEDS = {"plain": 3000, "address": 300, "thread": 100, "aarch64": 300}
KV_SEEDS = {"plain": 300, "address": 20, "aarch64": 10}
OVERLOADED_SEEDS = 50
THREADS = 3


def fail(command, result):
    message = f"Exit status {result.returncode}. Replay: {shlex.join(command)}\n{result.stderr}"
    pytest.fail(message, pytrace=False)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def simulate(variant, seeds, threads=1, first=0):
    """Returns each seed's digest of decisions, and how often each situation was reached."""
    program = build(variant, "simulate")
    result = run(*program, str(first), str(seeds), str(threads))
    if result.returncode != 0:
        started = re.findall(r"^seed (\d+)", result.stdout, re.M) or [str(first)]
        fail([*program, started[-1], "1", str(threads)], result)
    digests = dict(re.findall(r"^seed (\d+) (\w+)$", result.stdout, re.M))
    assert len(digests) == seeds
    return digests, situations(result.stdout)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_simulation_holds_and_reaches_every_situation(variant):
    digests, reached = simulate(variant, SEEDS[variant])
    assert reached
    assert [name for name, count in reached.items() if count == 0] == []
    replayed, _ = simulate("plain", min(SEEDS.values()))
    assert replayed.items() <= digests.items(), "a seed must replay in any build"


def test_the_simulation_of_several_engines_holds_and_reaches_every_situation():
    _, reached = simulate("plain", KV_SEEDS["plain"], first=FIRST_KV_SEED)
    assert "block_pulled" in reached
    assert [name for name, count in reached.items() if count == 0] == []


@pytest.mark.parametrize("variant", ["address", "aarch64"])
def test_a_seed_of_several_engines_replays_in_any_build(variant):
    seeds = KV_SEEDS[variant]
    digests, reached = simulate(variant, seeds, first=FIRST_KV_SEED)
    assert reached["block_pulled"] > 0
    assert (digests, reached) == simulate("plain", seeds, first=FIRST_KV_SEED)


def test_under_overload_every_request_ends_and_each_tenant_has_its_share():
    digests, reached = simulate("plain", OVERLOADED_SEEDS, first=FIRST_OVERLOADED_SEED)
    assert min(reached[name] for name in ("priority_raised", "returned", "preempted")) > 0
    on_threads, _ = simulate("thread", 1, THREADS, FIRST_OVERLOADED_SEED)
    assert on_threads.items() <= digests.items()


def test_a_team_of_threads_pulls_as_the_serial_team_does():
    seed = pulling_seed()
    assert simulate("thread", 1, THREADS, seed) == simulate("plain", 1, first=seed)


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


def test_the_step_benchmark_runs(smol_model):
    (program,) = build("plain", "scheduler-step")
    results = scheduler_step.measure(Namespace(program=program, model=str(smol_model)))
    assert results.details == {"steps": {"full": 20000, "drafting": 20000}}
    assert all(figure.ours[0] > 0 for figure in results.figures)
