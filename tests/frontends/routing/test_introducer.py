import asyncio
from contextlib import ExitStack, asynccontextmanager

import pytest

from hostless.frontends.routing import introducer
from hostless.frontends.routing.introducer import Introducer, as_seen, this_machine_from
from hostless.nic.address import Address
from hostless.nic.kv_offer import Peer
from support.links import KEY, PATIENCE, until
from support.nodes import MODEL, Node, offer_of


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        yield [stack.enter_context(Node(node)) for node in (1, 2, 3)]


@asynccontextmanager
async def introducing(nodes):
    answers = {}
    host = Introducer(KEY, MODEL, lambda index, *answer: answers.update({index: answer}))
    for index, node in enumerate(nodes):
        host.join(index, Address("localhost", node.address.port), is_pool=False)
        host.note_offer(index, node.offer)
    try:
        yield host, answers
    finally:
        await host.close()


def last_met(node):
    return node.introductions and node.introductions[-1][0]


def test_a_frozen_host_delays_neither_introductions_nor_the_news_of_a_new_id(nodes, monkeypatch):
    monkeypatch.setattr(introducer, "ANSWER_SECONDS", 10 * PATIENCE)
    stuck, second, third = nodes
    stuck.freeze()

    async def run():
        async with introducing(nodes) as (host, answers):
            await until(lambda: last_met(second) == [stuck.peer, third.peer])
            await until(lambda: answers.get(2) == (3, [1]))
            host.note_offer(0, offer_of(9))
            await until(lambda: last_met(third) == [Peer(9, stuck.peer.address), second.peer])
            assert 0 not in answers

    asyncio.run(run())


def test_a_host_that_does_not_answer_has_no_sources_until_it_does(nodes, monkeypatch, caplog):
    monkeypatch.setattr(introducer, "ANSWER_SECONDS", 0.05)
    nodes[0].freeze()

    async def run():
        async with introducing(nodes[:2]) as (_, answers):
            await until(lambda: answers.get(0) == (None, []))
            assert "pulls no blocks: its host does not answer" in caplog.text
            monkeypatch.setattr(introducer, "ANSWER_SECONDS", PATIENCE)
            nodes[0].thaw()
            await until(lambda: answers[0] == (1, [2]))

    asyncio.run(run())


@pytest.mark.parametrize(
    ("node", "peer", "seen"),
    [
        ("192.0.2.7", "127.0.0.1", "192.0.2.1"),
        ("192.0.2.7", "::1", "192.0.2.1"),
        ("192.0.2.7", "0.0.0.0", "192.0.2.1"),
        ("192.0.2.7", "192.0.2.8", "192.0.2.8"),
        ("192.0.2.1", "127.0.0.1", "127.0.0.1"),
        ("127.0.1.1", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_remote_node_is_given_no_loopback_address(monkeypatch, node, peer, seen):
    monkeypatch.setattr(introducer, "local_address_towards", lambda _: "192.0.2.1")
    assert as_seen(Address(peer, 5600), this_machine_from(Address(node, 1))) == (seen, 5600)


def test_a_pool_that_comes_back_at_another_address_under_its_name_is_introduced(nodes, monkeypatch):
    monkeypatch.setattr(introducer, "ANSWER_SECONDS", 0.05)
    engine, old, new = nodes
    old.freeze()
    resolve, name = Address.resolve, Address("localhost", 1)
    places = {name: old.address}
    monkeypatch.setattr(Address, "resolve", lambda asked: resolve(places.get(asked, asked)))

    async def run():
        async with introducing([engine]) as (host, answers):
            host.join(1, name, is_pool=True)
            await until(lambda: answers.get(1) == (None, []))
            places[name] = new.address
            await until(lambda: last_met(new) == [engine.peer])

    asyncio.run(run())
