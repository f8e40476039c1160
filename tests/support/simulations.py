"""Finds seeds of the native simulation, for the runs that can afford only one."""

import functools
import re
import subprocess

import pytest

from .native_builds import build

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
