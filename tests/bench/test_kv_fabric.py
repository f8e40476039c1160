import asyncio
import json
import subprocess
import sys

import pytest

from hostless.bench.kv_fabric import decision, disaggregation, pause
from hostless.bench.reply import Reply
from support.processes import PATIENCE


@pytest.mark.slow
def test_a_prefix_is_computed_pulled_and_found_by_real_engines(tiny_model, tmp_path):
    flags = [
        "--only",
        "decision,peer-prefix",
        "--decisions",
        "2",
        "--rounds",
        "1",
        "--prefix-tokens",
        "200",
    ]
    command = [sys.executable, "-P", "-m", "hostless.bench.kv_fabric", *flags]
    command += ["--model", tiny_model, "--json", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")  # so the counters showed each of the three
    results = json.loads((tmp_path / "out").read_text())
    (pulled,), (local,) = results["peer_prefix"]["pulled"], results["peer_prefix"]["local"]
    assert results["figures"][-1]["ours"] == [pulled - local]


def test_decisions_are_timed_in_both_kinds_of_cluster(monkeypatch):
    monkeypatch.setattr(decision, "ENGINES", 12)
    found = asyncio.run(decision.measure(20, 0))
    assert [0 < times.p50 <= times.max for times in found.values()] == [True] * 3
    assert [figure.target for figure in decision.figures(found)] == [200, None] * 3


def test_only_what_streams_do_after_the_first_long_prompt_counts():
    stream = Reply(chunk_times=[0, 9, 11, 11.5])
    answer = Reply(sent_at=10, ended_at=14, chunk_times=[13, 14])
    workload = disaggregation.Workload(1, 1, 1000, 5, 0)
    outcome = disaggregation.outcome_of([stream], [answer], workload, 0)
    assert (outcome.inter_token_gap_ms.p50, outcome.inter_token_gap_ms.max) == (1000, 2000)
    assert outcome.time_to_first_token_ms.max == 3000
    assert (outcome.output_tokens_per_s, outcome.prompt_tokens_per_s) == (1, 250)

    slower = disaggregation.outcome_of([Reply(chunk_times=[0, 20])], [answer], workload, 0)
    p99, *_ = disaggregation.figures({disaggregation.SPLIT: outcome, disaggregation.BOTH: slower})
    assert (p99.ratio, p99.met) == (pytest.approx(10, rel=0.01), True)


def test_a_pause_is_reported_beside_the_usual_gap():
    longest, usual = pause.figures([pause.Pauses("tcp", "kill -9", [100, 1600, 200], [9, 10, 11])])
    assert (longest.cells()[1], longest.met, usual.ours) == (
        "200 (100 to 1,600)",
        True,
        [9, 10, 11],
    )
