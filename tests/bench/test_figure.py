import pytest

from hostless.bench.figure import Figure


def figure(**fields):
    return Figure(name="A rate", unit="1/s", ran_on="simulator", **fields)


@pytest.mark.parametrize(
    ("fields", "ratio", "met"),
    [
        ({"peer": [2]}, 3, None),
        ({"peer": [2], "target_ratio": 3}, 3, True),
        ({"peer": [3], "target_ratio": 1, "lower_is_better": True}, 0.5, False),
        ({"peer": [2], "target_ratio": 3, "ratio": 2.9}, 2.9, False),
        ({"peer": [0], "target_ratio": 3}, None, None),
        ({"target": 5}, None, True),
        ({"target": 5, "lower_is_better": True}, None, False),
    ],
)
def test_the_ratio_and_the_verdict_follow_from_the_medians(fields, ratio, met):
    found = figure(ours=[1, 6, 100], **fields)
    assert (found.ratio, found.met) == (ratio, met)


def test_cells_keep_three_digits_of_large_and_small_values():
    cells = figure(ours=[1200.4, 1500, 999], peer=[0.001234], target=2000).cells()
    assert cells[:3] == ["A rate (1/s)", "1,200 (999 to 1,500)", "0.00123"]
    assert cells[4] == "2,000, MISSED"
