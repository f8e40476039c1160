"""The `verbs` fabric against rdma-core's header and library, and against a strict stand-in."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.native_builds import build, require_verbs_header

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("verbs_header")]

SOURCES = Path(__file__).parent / "verbs"
ABI = Path(__file__).parents[2] / "csrc" / "fabric" / "verbs" / "abi.h"
TIME_LIMIT = 120


@pytest.fixture(scope="module")
def verbs_header():
    require_verbs_header()


def run(program):
    # A real library on that path would be loaded in place of the stand-in.
    environment = os.environ | {"LD_LIBRARY_PATH": ""}
    return subprocess.run(
        program, capture_output=True, text=True, env=environment, timeout=TIME_LIMIT
    )


@pytest.mark.parametrize("variant", ["plain", "aarch64"])
def test_our_declarations_match_the_real_header(variant):
    build(variant, "verbs-abi")
    checked = re.findall(r"^SAME_VALUE\((k\w+),", (SOURCES / "abi_check.cpp").read_text(), re.M)
    assert checked == re.findall(r"\b(k[A-Z]\w+) =", ABI.read_text())


def test_each_verb_is_found_in_the_version_that_the_header_declares():
    result = run(build("plain", "verbs-symbols"))
    assert (result.returncode, result.stderr) == (0, "")


def test_the_fabric_keeps_the_rules_of_real_nics():
    program = build("address", "verbs-cases")
    result = run(program)
    if result.returncode != 0:
        replay = shlex.join([*program, *result.stdout.split()[-1:]])
        pytest.fail(f"Replay: {replay}\n{result.stderr[-6000:]}", pytrace=False)
    sources = "".join(path.read_text() for path in SOURCES.glob("*_cases.cpp"))
    assert result.stdout.split() == sorted(re.findall(r"^TEST\((\w+)\)", sources, re.M))
