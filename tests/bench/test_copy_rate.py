import json
import subprocess
import sys

import pytest

from hostless.bench.copy_rate.contenders import CONTENDERS
from hostless.bench.copy_rate.ends.dialogue import Work, time_copy
from hostless.bench.copy_rate.measure import Case
from hostless.bench.copy_rate.report import figures
from support.processes import PATIENCE


def run(*flags):
    command = [sys.executable, "-P", "-m", "hostless.bench.copy_rate", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.slow
def test_the_mover_copies_more_than_one_pull_on_both_fabrics(tmp_path):
    done = run("--block-kib", "1", "--pool-mib", "2", "--turns", "2", "--json", tmp_path / "out")
    assert (done.returncode, done.stderr) == (0, "")
    cases = json.loads((tmp_path / "out").read_text())["cases"]
    rows = [(case["contender"]["fabric"], case["batch"], len(case["rates"])) for case in cases]
    assert rows == [("shm", 1024, 2), ("tcp", 1024, 2)]
    assert "Copy over tcp, 1 KiB blocks" in done.stdout


def test_a_folder_that_is_no_environment_is_refused(tmp_path):
    done = run("--peers", tmp_path)
    assert done.returncode == 2
    assert "has no bin/python" in done.stderr


def test_a_block_that_an_earlier_copy_left_does_not_count():
    work = Work(64, 8, "shm")

    class Lazy:
        pool = work.private_pool()

        def prepare(self, batch):
            def copy():
                for to, source in zip(work.local[:batch], work.remote, strict=False):
                    self.pool[to] = work.contents(source)

            return copy

    assert [time_copy(work, Lazy(), batch)["wrong_blocks"] for batch in (8, 7)] == [0, 1]


def test_a_ratio_is_to_the_fastest_peer_of_the_same_fabric_and_size():
    cases = [
        Case(contender, size, 16, [rate * 1e9])
        for size, rates in ((1024, (12, 4, 3, 1, 2, 1, 1)), (2048, (5, 5, 2, 1, 1, 1, 8)))
        for contender, rate in zip(CONTENDERS, rates, strict=True)
    ]
    assert [figure.ratio for figure in figures(cases)] == [3, 1.5, 1, 0.25]
