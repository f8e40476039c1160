"""Plants a fault in a copy of a header, and sees the simulation fail for it."""

import re
import subprocess

import pytest

from support.native_builds import ROOT, build
from support.simulations import FIRST_KV_SEED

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
    """The new object of the header's `user` comes before the libraries, so the linker takes it."""
    (program,) = build("plain", "simulate")
    plain = ROOT / "build/tests/plain"
    header = (ROOT / "csrc" / name).read_text()
    assert header.count(sound) == 1
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(header.replace(sound, faulty))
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
    return program, folder / "mutant"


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
