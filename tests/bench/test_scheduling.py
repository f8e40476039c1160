from hostless.bench.reply import Reply
from hostless.bench.scheduling import Outcome, busy_seconds, figures


def test_busy_time_counts_overlaps_once_and_gaps_not_at_all():
    spans = [(7, 8), (1, 4), (2, 3), (3.5, 5)]
    assert busy_seconds([Reply(sent_at=sent, ended_at=ended) for sent, ended in spans]) == 5


def test_the_ratios_show_who_gains_and_who_pays():
    found = figures([Outcome([10, 10], [400], 90)], [Outcome([20, 20], [200], 100)], "cpu")
    assert [figure.ratio for figure in found] == [2, 2, 0.5, 0.5, 0.9]
    assert [figure.met for figure in found] == [False, None, None, None, None]
