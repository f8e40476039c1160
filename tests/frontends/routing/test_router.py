from collections import Counter

import pytest

from hostless.frontends.routing.nodes import POOL_REST_SECONDS
from hostless.frontends.routing.policies import POLICIES
from hostless.frontends.routing.rates import FRESH_SECONDS
from hostless.ringbuf.records import KvSource
from support.routing import BLOCK_BYTES, Fleet, chain

PREFIX = chain(("system", 100))
PROMPT = chain(("system", 100), ("question", 2))


def decided(route):
    return route.engine, route.source


@pytest.fixture
def pair():
    """Engine 1 holds the prefix."""
    fleet = Fleet("both", "both")
    fleet.store(1, PREFIX)
    return fleet


def test_a_prompt_goes_to_the_engine_that_holds_its_prefix(pair):
    assert [decided(pair.route(PROMPT)) for _ in range(3)] == [(1, None)] * 3


def test_an_idle_engine_pulls_the_prefix_of_one_with_a_queue(pair):
    pair.show(1, queued_tokens=500, waiting=1)
    assert decided(pair.route(PROMPT)) == (0, KvSource(101, 100))


@pytest.mark.parametrize(("queued_tokens", "engine"), [(1000, 1), (2000, 0)])
def test_with_no_way_to_pull_the_queue_is_weighed_against_recomputing(pair, queued_tokens, engine):
    pair.connect(0)
    pair.show(1, queued_tokens=queued_tokens, waiting=1)
    assert decided(pair.route(PROMPT)) == (engine, None)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_pulls_a_prefix_that_is_held_elsewhere(policy):
    fleet = Fleet("both", "both", policy=policy)
    fleet.store(1, PREFIX)
    assert fleet.route(PROMPT, [0]).source == KvSource(101, 100)


def test_the_block_of_the_last_token_is_not_asked_for(pair):
    assert pair.router.route(b"".join(PREFIX), 1600, [0]).source == KvSource(101, 99)


def test_an_engine_cut_off_from_the_best_source_pulls_from_the_next():
    fleet = Fleet("both", "both", "both", "both")
    fleet.start(3, serves=False)
    for index, blocks in [(1, 50), (2, 90), (3, 100)]:
        fleet.store(index, PREFIX[:blocks])
    assert fleet.route(PROMPT, [0]).source == KvSource(102, 90)
    fleet.connect(0, 1, 3)
    assert fleet.route(PROMPT, [0]).source == KvSource(101, 50)


def test_evicted_blocks_are_not_asked_for(pair):
    pair.store(1, PREFIX[60:], stored=False)
    assert pair.route(PROMPT, [0]).source == KvSource(101, 60)


def test_a_restarted_node_is_a_source_only_for_movers_that_know_its_new_id(pair):
    pair.start(1, node=7)
    pair.store(1, PREFIX[:30])
    assert pair.route(PROMPT, [0]).source is None
    pair.nodes.set_sources(0, [7])
    assert pair.route(PROMPT, [0]).source == KvSource(7, 30)


def test_a_request_for_prompt_logprobs_counts_on_no_cache(pair):
    pair.show(1, queued_tokens=500, waiting=1)
    assert decided(pair.route(PROMPT, cacheable=False)) == (0, None)


def test_a_slow_copy_is_avoided_until_its_measurement_is_stale(pair):
    slow = {"bytes": 100 * BLOCK_BYTES, "busy_ns": 20 * 10**9}
    pair.show(0, **slow)
    assert pair.route(PROMPT, [0]).source is None
    pair.now += FRESH_SECONDS + 1
    pair.show(0, **slow)
    assert pair.route(PROMPT, [0]).source == KvSource(101, 100)


@pytest.mark.parametrize("holder", ["both", "pool"])
def test_a_copy_is_tried_before_it_is_measured_however_fast_the_engine(holder):
    fleet, names = Fleet("both", holder), chain(("document", 1000))
    fleet.show(0, token_ms=0.02)
    fleet.show(1, token_ms=5)  # as a first, small step measures
    fleet.show(0, token_ms=0.02)
    fleet.store(1, names)
    assert fleet.route(names, usable=[0]).source.blocks == 1000


def test_a_slow_engine_is_avoided_until_its_measurement_is_stale():
    fleet = Fleet("both", "both")
    fleet.show(0, token_ms=10)
    assert {fleet.route(PROMPT).engine for _ in range(3)} == {1}
    fleet.now += FRESH_SECONDS + 1
    fleet.show(0, token_ms=10)
    assert fleet.route(PROMPT).engine == 0


def test_near_ties_go_by_running_requests_and_then_by_free_blocks():
    fleet = Fleet("both", "both", "both")
    fleet.show(0, token_ms=0.97, running=3)
    fleet.show(1, running=1, free_blocks=500)
    fleet.show(2, token_ms=1.03, running=1, free_blocks=900)
    assert [fleet.route(PROMPT).engine for _ in range(2)] == [2, 2]


def test_an_engine_without_room_for_the_prompt_comes_last():
    fleet = Fleet("both", "both", "both")
    fleet.start(0, blocks=50)
    fleet.show(1, free_blocks=50)
    fleet.show(2, queued_tokens=200, running=5)
    assert fleet.route(PROMPT).engine == 2
    assert fleet.route(PROMPT, [0, 1]).engine == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_a_burst_spreads_before_any_page_shows_it(policy):
    fleet = Fleet(*["both"] * 4, policy=policy)
    routes = [fleet.route(chain((i, 20)), settle=False) for i in range(20)]
    assert Counter(route.engine for route in routes) == dict.fromkeys(range(4), 5)


def test_a_request_is_counted_once_when_the_page_catches_up(pair):
    route = pair.route(PROMPT, [1], settle=False)
    backlog = pair.nodes.all[1].backlog
    assert (backlog.requests, backlog.tokens) == (1, 33)
    pair.show(1)
    assert (backlog.requests, backlog.tokens) == (1, 33)
    pair.show(1, waiting=2, queued_tokens=route.tokens + 500)  # with another frontend's
    assert (backlog.requests, backlog.tokens) == (2, 533)


def test_a_burst_with_one_new_prefix_computes_it_once():
    fleet = Fleet(*["both"] * 4)
    first, *rest = [fleet.route(chain(("new", 99), (i, 20)), settle=False) for i in range(12)]
    assert {route.engine for route in rest} == {0, 1, 2, 3}
    for route in rest:
        follows = KvSource(100 + first.engine, 99, follows=True)
        assert route.source == (None if route.engine == first.engine else follows)


def test_a_request_that_is_queued_or_settled_is_not_followed():
    fleet = Fleet("both", "both")
    fleet.route(PROMPT, [0])
    assert fleet.route(PROMPT, [1]).source is None
    fleet.show(0, queued_tokens=5000, waiting=1)
    fleet.route(PROMPT, [0], settle=False)
    assert fleet.route(PROMPT, [1]).source is None


def test_round_robin_and_least_loaded_ignore_the_cache():
    for policy, engines in [("round-robin", [0, 1, 2, 0]), ("least-loaded", [2, 2, 2, 2])]:
        fleet = Fleet("both", "both", "both", policy=policy)
        fleet.store(1, PREFIX)
        fleet.show(0, running=2)
        fleet.show(1, running=1)
        assert [fleet.route(PROMPT).engine for _ in engines] == engines


def test_a_pool_is_used_when_it_has_more_than_a_peer():
    fleet = Fleet("both", "both", "pool")
    fleet.store(1, PREFIX[:20])
    fleet.store(2, PREFIX)
    route = fleet.route(PROMPT, [0])
    assert (route.source, route.pool) == (KvSource(102, 100), 2)
    fleet.store(1, PREFIX)
    route = fleet.route(PROMPT, [0])
    assert (route.source, route.needs_fetch) == (KvSource(101, 100), False)


@pytest.mark.parametrize(("blocks", "rest"), [(100, FRESH_SECONDS), (None, POOL_REST_SECONDS)])
def test_a_slow_or_silent_pool_is_left_alone_for_a_while(blocks, rest):
    fleet = Fleet("both", "pool")
    fleet.store(1, PREFIX)
    fleet.nodes.note_fetch(1, blocks, 2.0, fleet.now)
    fleet.show(1)
    assert fleet.route(PROMPT).source is None
    fleet.now += rest + 1
    fleet.show(1)
    assert fleet.route(PROMPT).source == KvSource(101, 100)


def test_an_engine_that_is_not_watched_is_still_routed_to(pair):
    pair.nodes.reset(0, None)
    assert decided(pair.route(PROMPT, [0])) == (0, None)


def test_a_node_that_joins_in_the_place_of_another_inherits_nothing(pair):
    route = pair.route(PROMPT, settle=False)
    pair.nodes.leave(1)
    assert pair.route(PROMPT, [0]).source is None
    assert pair.nodes.join(is_pool=False) == 1
    pair.start(1, node=7)
    pair.nodes.set_sources(0, [7])
    assert pair.route(PROMPT, [0]).source is None
    pair.router.settle(route)
    assert pair.nodes.all[1].backlog.requests == 0
