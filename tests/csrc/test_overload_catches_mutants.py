"""Takes each rule out of a copy of the policy, and sees the overloaded simulation fail for it."""

import os
import subprocess

import pytest

from support.native_builds import ROOT
from support.simulations import FIRST_OVERLOADED_SEED, link_mutant

pytestmark = pytest.mark.slow

SEEDS = 20
# The header, an expression in it, what replaces that, and the check that must then fail.
MUTANTS = {
    "a salt makes a tenant": (
        "commands.h",
        "begin_request(s, connection, request)",
        "(request.account = request.tenant.low, begin_request(s, connection, request))",
        "the flood took a share",
    ),
    "service is ignored": (
        "policy.h",
        "fair ? s.accounts.service(standing.account) : 0",
        "level_of(standing.priority)",
        "the flood took a share",
    ),
    "idling saves up": (
        "accounts.h",
        "greater(all[account].service, floor)",
        "all[account].service",
        "idling earned a share",
    ),
    "no priority is raised": (
        "policy.h",
        "now_ns - since_ns <= s.config.priority_patience_ns",
        "true",
        "a request starved",
    ),
    "the shortest always wins": (
        "policy.h",
        "standing.arrival_ns + picoseconds / 1000 * kStretch",
        "picoseconds",
        "a request starved",
    ),
    "the oldest has no part": (
        "prompts.h",
        "wants_chunk(s, elder)",
        "false",
        "planned.has(seat)",
    ),
    "the oldest gives way": (
        "preemption.h",
        "age == 0 || seat == spared",
        "false",
        "the oldest did not advance",
    ),
}


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    """One program holds them all, and its environment picks one."""
    headers = {}
    for number, (name, sound, faulty, _) in enumerate(MUTANTS.values()):
        path = f"scheduler/{name}"
        text = headers.get(path) or "#include <cstdlib>\n" + (ROOT / "csrc" / path).read_text()
        assert sound in text
        headers[path] = text.replace(sound, f'(getenv("MUTANT_{number}") ? {faulty} : ({sound}))')
    folder = tmp_path_factory.mktemp("mutant")
    program = link_mutant(headers, ROOT / "tests/csrc/simulation/device.cpp", folder)

    def run(seeds, **variables):
        command = [program, str(FIRST_OVERLOADED_SEED), str(seeds)]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert run(1).returncode == 0
    return run


@pytest.mark.parametrize("mutant", MUTANTS)
def test_without_this_rule_a_check_fails(simulate, mutant):
    result = simulate(SEEDS, **{f"MUTANT_{list(MUTANTS).index(mutant)}": "1"})
    assert f"failed: {MUTANTS[mutant][-1]}" in result.stderr
