"""Takes each check out of a copy of the mover's validation, and sees the simulation fail for it."""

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


def build_mutant(check, folder):
    """The new object comes before the libraries, so the linker leaves out the one in them."""
    (program,) = build("plain", "simulate")
    plain = ROOT / "build/tests/plain"
    header = (ROOT / "csrc" / VALIDITY).read_text()
    assert header.count(check) == 1
    (folder / VALIDITY).parent.mkdir(parents=True)
    (folder / VALIDITY).write_text(header.replace(check, "true"))
    compiler = re.search(
        r"^CMAKE_CXX_COMPILER:\w+=(.+)$", (plain / "CMakeCache.txt").read_text(), re.M
    )[1]
    command = [
        *(compiler, "-std=c++17", "-pthread", f"-I{folder}", f"-I{ROOT / 'csrc'}", ITS_ONE_USER),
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
    program, mutant = build_mutant(CHECKS[check], tmp_path)
    result = simulate(mutant, FIRST_KV_SEED, MOST_SEEDS)
    assert result.returncode == 1
    assert "failed: a wrong block was committed" in result.stderr
    failing_seed = re.findall(r"^seed (\d+)", result.stdout, re.M)[-1]
    assert simulate(program, failing_seed, 1).returncode == 0
