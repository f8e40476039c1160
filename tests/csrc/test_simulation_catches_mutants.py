"""Plants a fault in a copy of a header, and sees the simulation fail for it."""

import re
import subprocess

import pytest

from support.native_builds import ROOT, build
from support.simulations import FIRST_KV_SEED, link_mutant

pytestmark = pytest.mark.slow

VALIDITY = "fabric/mover/validity.h"
ITS_ONE_USER = ROOT / "csrc/fabric/mover/source.cpp"
MOST_SEEDS = 1000  # about one in thirty catches each
CHECKS = {
    "second reading": "after == before",
    "evenness": "before % 2 == 0",
    "name": "name.low == wanted.low && name.high == wanted.high",
}
DRAFTING = "scheduler/drafting.h"
THE_DEVICE = ROOT / "tests/csrc/simulation/device.cpp"
DRAFTING_FAULTS = {
    "rejected KV counts as computed": ("batch.token_count[sequence] = batch.row", "batch.row"),
    "acceptance passes a stop id": ("!seats.stops_at(seat, draft[accepted])", "true"),
}


def build_mutant(name, sound, faulty, user, folder):
    header = (ROOT / "csrc" / name).read_text()
    assert header.count(sound) == 1
    mutant = link_mutant({name: header.replace(sound, faulty)}, user, folder)
    return *build("plain", "simulate"), mutant


def simulate(program, first_seed, seeds):
    return subprocess.run([program, str(first_seed), str(seeds)], capture_output=True, text=True)


@pytest.mark.parametrize("check", CHECKS)
def test_without_this_check_a_wrong_block_is_committed(check, tmp_path):
    program, mutant = build_mutant(VALIDITY, CHECKS[check], "true", ITS_ONE_USER, tmp_path)
    result = simulate(mutant, FIRST_KV_SEED, MOST_SEEDS)
    assert result.returncode == 1
    assert "failed: a wrong block was committed" in result.stderr
    failing_seed = re.findall(r"^seed (\d+)", result.stdout, re.M)[-1]
    assert simulate(program, failing_seed, 1).returncode == 0


@pytest.mark.parametrize("fault", DRAFTING_FAULTS)
def test_this_fault_in_verifying_a_draft_fails_a_seed(fault, tmp_path):
    program, mutant = build_mutant(DRAFTING, *DRAFTING_FAULTS[fault], THE_DEVICE, tmp_path)
    result = simulate(mutant, 0, MOST_SEEDS)
    assert result.returncode == 1
    assert "failed: " in result.stderr
    failing_seed = re.findall(r"^seed (\d+)", result.stdout, re.M)[-1]
    assert simulate(program, failing_seed, 1).returncode == 0
