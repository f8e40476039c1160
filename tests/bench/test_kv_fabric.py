from hostless.bench.kv_fabric import decision, disaggregation, pause
from hostless.bench.reply import Reply


def test_decisions_are_timed_in_both_kinds_of_cluster(monkeypatch):
    monkeypatch.setattr(decision, "ENGINES", 12)
    found = decision.measure(20, 0)
    assert [0 < times.p50 <= times.max for times in found.values()] == [True] * 3
    assert "Prefill, decode and a pool" in decision.report(found)


def test_only_what_streams_do_after_the_first_long_prompt_counts():
    stream = Reply(chunk_times=[0, 9, 11, 11.5])
    answer = Reply(sent_at=10, ended_at=14, chunk_times=[13, 14])
    workload = disaggregation.Workload(1, 1, 1000, 5, 0)
    outcome = disaggregation.outcome_of([stream], [answer], workload, 0)
    assert (outcome.inter_token_gap_ms.p50, outcome.inter_token_gap_ms.max) == (1000, 2000)
    assert outcome.time_to_first_token_ms.max == 3000
    assert (outcome.output_tokens_per_s, outcome.prompt_tokens_per_s) == (1, 250)


def test_a_pause_is_reported_beside_the_usual_gap():
    table = pause.report([pause.Pauses("tcp", "kill -9", [100, 1300, 200], [9, 10, 11])])
    assert " ".join(table.splitlines()[-1].split()) == "kill -9, over tcp 200 100 to 1,300 10.0"
