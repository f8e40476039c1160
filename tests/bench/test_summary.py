import json
import random
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from scipy import stats

from hostless.bench.load import Load, arrival_times
from hostless.bench.reply import Reply
from hostless.bench.sse import Event
from hostless.bench.summary import Latency, format_summary, percentile, summarize

LOAD = Load("m", "/v1/completions", 3, 10, 3, None, None, ignore_eos=True, seed=7)
REPLIES = [
    Reply(10, 12, [10.5, 10.75, 11.5], input_tokens=10, output_tokens=3, cached_tokens=0),
    Reply(11, 13, [12.5, 13], input_tokens=10, output_tokens=3, cached_tokens=2),
    Reply(11, 14, [11.01, 13.9], input_tokens=10, output_tokens=2, failure="HTTP 500: no"),
]


def test_figures_come_from_completed_requests_over_the_whole_run():
    summary = summarize("http://server", LOAD, REPLIES)
    assert (summary.completed, summary.failed, summary.duration_s) == (2, 1, 4)
    assert (summary.input_tokens, summary.output_tokens, summary.cached_tokens) == (20, 6, 2)
    assert summary.requests_per_s == 0.5
    assert (summary.input_tokens_per_s, summary.output_tokens_per_s) == (5, 1.5)
    assert summary.time_to_first_token_ms == Latency(mean=1000, p50=1000, p99=1490, max=1500)
    assert summary.inter_token_gap_ms == Latency(mean=500, p50=500, p99=745, max=750)
    assert summary.request_latency_ms.max == 2000


def test_the_table_shows_the_figures_and_the_failures():
    table = format_summary(summarize("http://server", LOAD, REPLIES))
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert "Output tokens 6 1.50" in lines
    assert "Inter-token gap 500.0 500.0 745.0 750.0" in lines
    assert lines[-1] == "1 failed: HTTP 500: no"


def test_the_table_shows_only_the_commonest_causes():
    replies = [Reply(0, 1, failure=f"cause {n}") for n in (*range(9), 8)]
    lines = format_summary(summarize("http://server", LOAD, replies)).splitlines()
    assert lines[-6] == "2 failed: cause 8"
    assert lines[-1].startswith("4 failed for other causes")


def test_a_count_that_one_reply_lacks_is_not_reported():
    summary = summarize("http://server", LOAD, [REPLIES[0], Reply(10, 11, [10.5])])
    assert (summary.output_tokens, summary.output_tokens_per_s) == (None, None)
    assert "not reported" in format_summary(summary)


def test_only_chunks_with_text_are_timed():
    choices = [
        {"delta": {"role": "assistant", "content": ""}},
        {"delta": {"content": None, "reasoning_content": "hm"}},
        {"text": ""},
        {"delta": {"content": "yes"}},
        {"delta": {}, "finish_reason": "stop"},
    ]
    reply = Reply(sent_at=0)
    for now, choice in enumerate(choices, 1):
        reply.take(Event(b"", json.dumps({"choices": [choice]}).encode()), now)
    assert (reply.time_to_first_token, reply.gaps, reply.first_text) == (2, [2], "hm")


def test_a_reply_with_no_text_has_its_first_token_at_its_end():
    assert Reply(sent_at=1, ended_at=4).time_to_first_token == 3


@pytest.mark.parametrize("size", [1, 2, 7, 100, 101])
def test_percentiles_match_numpy(size):
    values = sorted(random.Random(size).sample(range(10_000), size))
    for percent in (0, 50, 99, 100):
        assert percentile(values, percent) == pytest.approx(np.percentile(values, percent))


def test_arrivals_are_a_seeded_poisson_process():
    load = msgspec.structs.replace(LOAD, num_prompts=5000, request_rate=4.0)
    times = list(arrival_times(load))
    intervals = [later - earlier for earlier, later in pairwise(times)]
    assert stats.kstest(intervals, stats.expon(scale=1 / 4).cdf).pvalue > 0.01
    assert list(arrival_times(load)) == times
    assert list(arrival_times(msgspec.structs.replace(load, seed=8))) != times
