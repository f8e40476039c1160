"""Finds seeds of the native simulation, for runs that can afford only one, and builds mutants."""

import functools
import re
import subprocess

import pytest

from .native_builds import ROOT, build

FIRST_CROWDED_SEED = 1000000
FIRST_KV_SEED = 2000000
FIRST_OVERLOADED_SEED = 3000000
SEEDS_TO_SEARCH = 1000
# Between them, these pass through all of csrc/scheduler/pulling.h.
PULLING = (
    "next_instalment",
    "waited_for_anothers_pull",
    "took_anothers_block",
    "gave_up_unserved",
    "pull_missed",
    "pull_abandoned",
    "cancelled_in_pull",
    "preempted_in_pull",
)


def situations(output: str) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"^reached (\w+) (\d+)$", output, re.M)}


@functools.cache
def pulling_seed() -> int:
    program = build("plain", "simulate")
    for seed in range(FIRST_KV_SEED, FIRST_KV_SEED + SEEDS_TO_SEARCH):
        result = subprocess.run(
            [*program, str(seed), "1"], capture_output=True, text=True, check=True
        )
        reached = situations(result.stdout)
        if all(reached[name] for name in PULLING):
            return seed
    pytest.fail("no seed reaches all of the pull code")


def link_mutant(headers, user, folder):
    """The simulation with other texts for these headers. The new object of their `user` comes
    before the libraries, so the linker takes it.
    """
    build("plain", "simulate")
    plain = ROOT / "build/tests/plain"
    for name, text in headers.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    compiler = re.search(
        r"^CMAKE_CXX_COMPILER:\w+=(.+)$", (plain / "CMakeCache.txt").read_text(), re.M
    )[1]
    command = [
        *(compiler, "-std=c++17", "-pthread", "-Wl,--allow-multiple-definition", user),
        *(f"-I{each}" for each in (folder, ROOT / "csrc", ROOT / "tests/csrc")),
        plain / "tests/csrc/CMakeFiles/simulate.dir/simulation/main.cpp.o",
        plain / "tests/csrc/libsimulation.a",
        plain / "libhostless.a",
    ]
    subprocess.run([*command, "-o", folder / "mutant"], check=True)
    return folder / "mutant"
