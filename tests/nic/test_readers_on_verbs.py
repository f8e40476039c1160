"""Runs verbs_reader_cases.py in a process whose libibverbs is the strict stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.native_builds import build, require_verbs_header

CASES = Path(__file__).with_name("verbs_reader_cases.py")
TIME_LIMIT = 300


@pytest.mark.slow
def test_readers_keep_the_rules_of_real_nics():
    require_verbs_header()
    folder = Path(build("plain", "verbs-stand-in")[-1]).parents[1]
    (library,) = folder.rglob("libibverbs.so.1")
    result = subprocess.run(
        # A misuse ends the process, so what it prints must not be captured in there.
        [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", CASES],
        env=os.environ | {"LD_LIBRARY_PATH": str(library.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIME_LIMIT,
    )
    assert result.returncode == 0, result.stdout[-8000:]
