"""Random clusters and prompts, against plain sets."""

import pickle
import random

import pytest

from hostless.frontends.routing import holders
from hostless.frontends.routing.expected import Expected
from hostless.frontends.routing.holders import Holders
from hostless.frontends.routing.policies import POLICIES
from hostless.frontends.routing.route import Route
from support.routing import Fleet, chain


def some_prompt(rng):
    """Prompts branch from each other at any block."""
    parts = [(rng.randrange(2), rng.choice([1, 7, 8, 21])) for _ in range(rng.randrange(4))]
    return chain(*parts)


def shared(names, held):
    return next((i for i, name in enumerate(names) if name not in held), len(names))


@pytest.mark.parametrize("seed", range(12))
def test_every_route_can_be_carried_out_and_leaves_nothing_behind(seed):
    rng = random.Random(seed)
    roles = ["both", *rng.choices(["both", "prefill", "decode", "decode", "pool"], k=6)]
    fleet = Fleet(*roles, policy=POLICIES[seed % 3])
    held = [set() for _ in roles]
    reach = [set(range(len(roles))) - {index} for index in range(len(roles))]
    flying = []
    for _ in range(60):
        index, names = rng.randrange(len(roles)), some_prompt(rng)
        if rng.random() < 0.3:
            fleet.store(index, names)
            held[index] |= set(names)
        elif rng.random() < 0.3:
            fleet.start(index, roles[index])  # as when the log has lapped its reader
            held[index].clear()
        elif rng.random() < 0.3:
            reach[index] = set(rng.sample(range(len(roles)), 4)) - {index}
            fleet.connect(index, *reach[index])
        fleet.show(index, rng.uniform(0.5, 2), queued_tokens=rng.choice([0, 0, 900]))
        names, cacheable = some_prompt(rng), rng.random() < 0.9
        usable = rng.sample(fleet.engines, rng.randint(1, len(fleet.engines)))
        route = fleet.route(names, usable, settle=False, cacheable=cacheable)

        assert route.engine in usable
        assert roles[route.engine] != "prefill" or {roles[i] for i in usable} == {"prefill"}
        if route.prefill is not None:
            assert route.prefill in reach[route.engine] & set(usable)
            assert (roles[route.prefill], roles[route.engine]) == ("prefill", "decode")
        assert cacheable or route.source is route.prefill is None
        for engine, source in [(route.engine, route.source), (route.prefill, route.prefill_source)]:
            if source:
                node = source.node - 100
                coming = [prompt for other, prompt in flying if other.worker == node]
                there = held[node].union(*coming) if source.follows else held[node]
                assert node in reach[engine]
                assert shared(names, held[engine]) < source.blocks <= shared(names, there)
        flying.append((route, names))
        if rng.random() < 0.8:
            fleet.router.settle(flying.pop(rng.randrange(len(flying)))[0])

    for route, _ in flying:
        fleet.router.settle(route)
    for index in fleet.engines:
        fleet.show(index)
    assert not fleet.nodes.requests.any()
    assert not fleet.nodes.queued_work.any()


@pytest.mark.parametrize("seed", range(4))
def test_the_holders_agree_with_sets_as_the_table_grows(seed):
    rng, table, held = random.Random(seed), Holders(), {}
    for step in range(150):
        node, names = rng.choice([0, 1, 63, 64, 200]), some_prompt(rng)
        if node not in held or rng.random() < 0.05:
            table.admit(node, 100 * step + 1)
            held[node] = set()
        if rng.random() < 0.7:
            table.add(node, b"".join(names))
            held[node] |= set(names)
        else:
            tail = names[rng.randint(0, len(names)) :]
            table.remove(node, b"".join(tail))
            held[node] -= set(tail)
        names = some_prompt(rng)
        assert table.depths(b"".join(names), 201).tolist() == [
            max((i + 1 for i, name in enumerate(names) if name in held[node]), default=0)
            if node in held
            else 0
            for node in range(201)
        ]


def test_a_pool_with_more_names_than_fit_takes_bounded_memory_and_is_still_found(monkeypatch):
    monkeypatch.setattr(holders, "MOST_SLOTS", holders.FEWEST_SLOTS)
    table, rng = Holders(), random.Random(0)
    empty = len(pickle.dumps(table))
    table.admit(0, 2**31)
    prompts = [rng.randbytes(16 * 1000) for _ in range(2 * holders.MOST_SLOTS // 3000 * 2)]
    for names in prompts:
        table.add(0, names)
    depths = [table.depths(names, 1)[0] for names in prompts]
    assert len(pickle.dumps(table)) < 1.01 * empty
    assert 900 < min(depths) < 1000

    table.admit(0, 1)
    table.add(0, prompts[-1])
    assert [table.depths(prompts[i], 1)[0] for i in (0, -1)] == [0, 1000]


@pytest.mark.parametrize("seed", range(4))
def test_expected_prefixes_are_exact_and_go_with_their_requests(seed):
    rng, expected = random.Random(seed), Expected()
    prompts = [some_prompt(rng) for _ in range(30)]
    routes = {Route(b"".join(names), 0, rng.randrange(6)): set(names) for names in prompts}
    for route in routes:
        expected.add(route, 0, 0.0)
    for names in prompts:
        makers = expected.makers(b"".join(names), 0)
        assert all(blocks == shared(names, routes[making.route]) for making, blocks in makers)
        assert max((blocks for _, blocks in makers), default=0) > len(names) - 8
    for route in rng.sample(list(routes), len(routes)):
        expected.remove(route)
    assert not any(vars(expected).values())
