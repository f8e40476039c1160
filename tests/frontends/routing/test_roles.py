import pytest

from hostless.frontends.routing.policies import POLICIES
from hostless.ringbuf.records import KvSource
from support.routing import Fleet, chain

LONG = chain(("document", 100))


def way(route):
    return route.prefill, route.engine


@pytest.mark.parametrize("policy", POLICIES)
def test_a_long_prompt_goes_through_the_prefill_engine_with_the_shorter_queue(policy):
    fleet = Fleet("prefill", "prefill", "decode", policy=policy)
    fleet.show(0, queued_tokens=3000, waiting=1)
    route = fleet.route(LONG, settle=False)
    assert way(route) == (1, 2)
    assert fleet.router.following(route, ended=False) == KvSource(101, 100, follows=True)
    assert fleet.router.following(route, ended=True) == KvSource(101, 100)


@pytest.mark.parametrize(("tokens", "prefill"), [(256, None), (257, 0)])
def test_a_short_prompt_skips_the_prefill_engine(tokens, prefill):
    route = Fleet("prefill", "decode").router.route(b"".join(LONG[:16]), tokens, [0, 1])
    assert way(route) == (prefill, 1)


@pytest.mark.parametrize(("holder", "source"), [(1, None), (0, KvSource(100, 95))])
def test_a_later_turn_skips_it_if_the_decode_engine_holds_or_can_pull_its_prefix(holder, source):
    fleet = Fleet("prefill", "decode")
    fleet.store(holder, LONG[:95])
    route = fleet.route(LONG)
    assert (way(route), route.source) == ((None, 1), source)


def test_the_prefill_engine_pulls_the_start_of_a_long_turn():
    fleet = Fleet("prefill", "decode")
    fleet.store(1, LONG[:40])
    route = fleet.route(LONG)
    assert (way(route), route.prefill_source, route.source) == ((0, 1), KvSource(101, 40), None)


def test_a_prefill_engine_decodes_only_when_nothing_else_is_usable():
    fleet = Fleet("prefill", "decode")
    fleet.show(1, queued_tokens=10**6, running=200)
    assert way(fleet.route(LONG[:2])) == (None, 1)
    assert way(fleet.route(LONG, [0])) == (None, 0)


def test_the_decode_engine_computes_when_no_prefill_engine_can_help():
    fleet = Fleet("prefill", "decode")
    assert way(fleet.route(LONG, [1])) == (None, 1)
    assert way(fleet.route(LONG, cacheable=False)) == (None, 1)
    fleet.connect(1)
    assert way(fleet.route(LONG)) == (None, 1)


def test_a_decode_engine_that_is_cut_off_is_spared_long_prompts():
    fleet = Fleet("prefill", "decode", "decode")
    fleet.connect(1)
    fleet.show(0, queued_tokens=5000, waiting=1)
    assert way(fleet.route(LONG)) == (0, 2)


def test_an_engine_that_does_both_takes_what_the_prefill_engine_would_keep_waiting():
    fleet = Fleet("prefill", "decode", "both")
    fleet.show(0, queued_tokens=5000, waiting=1)
    assert way(fleet.route(LONG)) == (None, 2)


def test_a_burst_spreads_over_the_engines_of_both_roles():
    fleet = Fleet("prefill", "prefill", "decode", "decode")
    routes = [fleet.route(chain((i, 100)), settle=False) for i in range(4)]
    assert sorted(engine for route in routes for engine in way(route)) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_prefill_engine_that_has_gone_is_not_followed():
    fleet = Fleet("prefill", "decode", "both")
    fleet.store(2, LONG[:10])
    route = fleet.route(LONG, [0, 1], settle=False)
    fleet.nodes.reset(0, None)
    assert fleet.router.following(route, ended=False) == KvSource(102, 10)


def test_a_decision_sees_what_has_changed_since_the_last():
    fleet, names, usable = Fleet("both", "both", "both"), chain(("a", 4)), [0, 1]
    fleet.store(0, names)
    assert fleet.route(names, usable).engine == 0
    fleet.start(0, "prefill")
    fleet.store(0, names)
    assert fleet.route(names, usable).engine == 1
    usable[1] = 2
    assert fleet.route(names, usable).engine == 2
