from types import SimpleNamespace

import pytest

from hostless.frontends.metrics import observer as module
from hostless.frontends.metrics.ledger import Ledger, totals
from hostless.frontends.metrics.series import HISTOGRAMS
from hostless.frontends.workers.board import Board
from hostless.ringbuf.records import Request, Sampling

REQUEST = Request(prompt=range(40), max_tokens=9, sampling=Sampling(seed=0))


@pytest.fixture
def rig(monkeypatch):
    """A request that arrived at time 100, on the first of two engines."""
    board, ticket = Board(), SimpleNamespace(engine="a")
    observer = module.Observer(Ledger(board.kept[0]), {"a": "0", "b": "1"}.get)
    observer.series("b")
    watch = observer.watch(REQUEST, 100.0, ticket)

    def tokens(*times):
        for now in times:
            monkeypatch.setattr(module, "monotonic", lambda now=now: now)
            watch.token(16)

    def row(name, *labels):
        return totals(board.kept)[name, *(labels or ["0"])]

    def histogram(name):
        *counts, total = row(name)
        bounds = [*HISTOGRAMS[name].bounds, "+Inf"]
        return {bound: n for bound, n in zip(bounds, counts, strict=True) if n}, total

    return SimpleNamespace(watch=watch, ticket=ticket, tokens=tokens, row=row, histogram=histogram)


def test_each_time_lands_in_the_first_bucket_that_reaches_it(rig):
    rig.tokens(100.5, 100.75, 101.75, 201.75)
    rig.watch.end("tool_calls", 16, False)
    assert rig.histogram("time_to_first_token_seconds") == ({0.5: 1}, 0.5)
    assert rig.histogram("inter_token_latency_seconds") == ({0.3: 1, 1: 1, "+Inf": 1}, 101.25)
    assert rig.histogram("request_decode_time_seconds") == ({120: 1}, 101.25)
    assert rig.histogram("request_time_per_output_token_seconds") == ({40: 1}, 33.75)
    assert rig.histogram("e2e_request_latency_seconds") == ({120: 1}, 101.75)
    assert rig.histogram("request_prefill_kv_computed_tokens") == ({50: 1}, 24)
    assert rig.histogram("request_params_max_tokens") == ({10: 1}, 9)
    assert rig.row("request_success", "0", "stop") == [1]


def test_tokens_count_as_they_come_and_for_the_engine_that_made_them(rig):
    rig.tokens(101, 102)
    assert (rig.row("prompt_tokens"), rig.row("prefix_cache_hits")) == ([40], [16])
    rig.ticket.engine = "b"
    rig.tokens(103)
    rig.watch.end("length", 16, False)
    assert [rig.row("generation_tokens", engine) for engine in "01"] == [[2], [1]]
    assert [rig.row("prompt_tokens", engine) for engine in "01"] == [[40], [0]]
    assert [rig.row("request_success", engine, "length") for engine in "01"] == [[0], [1]]


@pytest.mark.parametrize(("failed", "reason"), [(False, "abort"), (True, "error")])
def test_a_request_that_is_cut_short_counts_once_and_has_no_latency(rig, failed, reason):
    rig.tokens(101)
    rig.watch.end(None, 0, failed)
    rig.watch.end("stop", 0, False)
    assert [rig.row("request_success", "0", why) for why in (reason, "stop")] == [[1], [0]]
    assert rig.histogram("e2e_request_latency_seconds") == ({}, 0)


def test_a_prompt_that_is_only_scored_counts_without_a_first_token(rig):
    rig.watch.end("length", 0, False)
    assert rig.row("prompt_tokens") == [40]
    assert rig.histogram("time_to_first_token_seconds") == ({}, 0)
