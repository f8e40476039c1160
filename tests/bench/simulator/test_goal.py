import pytest

from hostless.bench.simulator.goal import Goal, search
from hostless.bench.simulator.run import simulate
from support.simulated import STEP, cluster, profile_with, request, workload

GOAL = Goal(time_to_first_token_s=0.03, time_per_output_token_s=1.5 * STEP, share=0.9)
# One seat serves a request in ten steps, so ten a second are the most.
LAYOUT = cluster("both", profile=profile_with(token=0), max_num_seqs=1)


def searched(rate, goal=GOAL, runs=12):
    load = workload(*(request(n / rate, n, 8, output=10) for n in range(100)))
    return search(LAYOUT, load, goal, simulate(LAYOUT, load), runs)


@pytest.mark.parametrize("rate", [0.3, 9, 400])
def test_the_search_finds_the_capacity_from_above_and_below(rate):
    found = searched(rate)
    assert 9.7 < found.highest_requests_per_s < 10.2 < 1.01 * found.lowest_missed
    assert found.lowest_missed < 1.03 * found.highest_requests_per_s


def test_the_search_keeps_to_its_runs():
    found = searched(0.01, runs=2)
    assert (len(found.trials), found.lowest_missed) == (3, None)


def test_an_overloaded_run_is_given_up():
    assert searched(9).trials[-1].share is None


@pytest.mark.parametrize("goal", [Goal(STEP / 2, 1, 0.9), Goal(1, 0.95 * STEP, 0.9)])
def test_a_goal_that_a_lone_request_misses_is_met_at_no_rate(goal):
    found = searched(1, goal)
    assert found.highest_requests_per_s is None
    assert {trial.share for trial in found.trials} == {0}


@pytest.mark.parametrize(("too_long", "met"), [(1, True), (2, False)])
def test_a_refused_request_misses_the_goal(too_long, met):
    load = workload(*(request(n, n, 5000 if n < too_long else 8) for n in range(10)))
    [trial] = search(LAYOUT, load, GOAL, simulate(LAYOUT, load), 0).trials
    assert trial.met is met
