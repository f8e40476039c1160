"""A real mover is kept connected to real nodes, whatever order they come and go in."""

import logging
from pathlib import Path

import pytest
from msgspec.structs import replace

from hostless.kvfabric import source_link, sources
from hostless.nic import reading
from hostless.nic.kv_offer import Peer
from support.nodes import MODEL, Node, Puller
from support.processes import wait_until

on_each_fabric = pytest.mark.parametrize("fabric", ["shm", "tcp"])


@pytest.fixture(autouse=True)
def dials(monkeypatch):
    """The address of each dial that has ended. The pauses between them are short."""
    ended = []

    async def noting(address, *words, **settings):
        try:
            return await reading.dial_reader(address, *words, **settings)
        finally:
            ended.append(address)

    monkeypatch.setattr(source_link, "dial_reader", noting)
    monkeypatch.setattr(source_link, "FIRST_BACK_OFF_SECONDS", 0.01)
    monkeypatch.setattr(sources, "LOOK_SECONDS", 0.02)
    return ended


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


def mappings_of(node):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if f"hostless-node{node}-" in line and " r--s " in line]


@on_each_fabric
def test_introduced_peers_become_sources_and_closing_lets_go_of_them(fabric):
    with Node(7) as first, Node(8) as second, Puller(fabric=fabric) as puller:
        puller.introduce(first.peer)
        puller.introduce(second.peer)
        wait_until(lambda: puller.introduce(first.peer, second.peer) == [7, 8])
        assert (len(first.readers), len(second.readers)) == (1, 1)
        puller.sources.close()
        assert puller.introduce(first.peer) == []
        wait_until(lambda: len(first.readers) + len(second.readers) == 0)


def test_a_peer_may_start_after_its_introduction_and_adopt_a_model_later(dials, caplog):
    with Node(7) as gone, Node(8) as running, Puller() as puller:
        gone.close()
        puller.introduce(gone.peer, running.peer)
        puller.wait_for(8)
        with Node(7, port=gone.address.port, shown=False) as late:
            wait_until(lambda: dials.count(late.address) >= 3)
            late.listeners.show(late.holdings)
            puller.wait_for(7, 8)
            assert caplog.text.count("no KV blocks yet") == 1


@on_each_fabric
def test_a_peer_that_hangs_up_is_dropped_and_its_next_run_takes_its_place(fabric):
    with Node(70) as node, Puller(fabric=fabric) as puller:
        puller.introduce(node.peer)
        puller.wait_for(70)
        assert len(mappings_of(70)) == (3 if fabric == "shm" else 0)
        node.close()
        wait_until(lambda: not mappings_of(70) and not puller.mover.sources())
        with Node(71, port=node.address.port):
            puller.wait_for(71)


def test_a_new_id_cuts_the_back_off_short(monkeypatch, dials):
    monkeypatch.setattr(source_link, "FIRST_BACK_OFF_SECONDS", 3600)
    with Node(7, shown=False) as node, Puller() as puller:
        puller.introduce(Peer(6, node.peer.address))
        wait_until(lambda: dials)
        node.listeners.show(node.holdings)
        puller.introduce(node.peer)
        puller.wait_for(7)


def test_an_outdated_introduction_does_not_end_a_connection(monkeypatch):
    answers = []

    async def noting(*words):
        answers.append(await reading.confirm(*words))
        return answers[-1]

    monkeypatch.setattr(source_link, "confirm", noting)
    monkeypatch.setattr(source_link, "CHECK_SECONDS", 0.02)
    with Node(7) as node, Puller() as puller:
        puller.introduce(node.peer)
        puller.wait_for(7)
        puller.introduce(Peer(6, node.peer.address))
        wait_until(lambda: len(answers) >= 2)
        assert (puller.added, puller.mover.sources()) == ([7], {7})


def test_a_source_that_the_mover_gave_up_is_dialled_again():
    with Node(7) as node, Puller(fabric="shm") as puller:
        puller.introduce(node.peer)
        puller.wait_for(7)
        puller.mover.remove_source(7)
        wait_until(lambda: puller.added == [7, 7] and len(node.readers) == 1)


def test_it_ignores_itself_and_connects_once_to_a_node_with_two_addresses(dials, caplog):
    with Node(Puller.NODE) as itself, Node(7) as node, Puller() as puller:
        alias = Peer(7, f"localhost:{node.address.port}")
        puller.introduce(itself.peer, node.peer, alias)
        puller.wait_for(7)
        assert itself.address not in dials
        puller.introduce(Peer(9, itself.peer.address))
        wait_until(lambda: dials.count(itself.address) >= 3 and len(node.readers) == 1)
        assert puller.added == [7]
        (warning,) = warnings_in(caplog)
        assert "leads back here" in warning


def test_another_model_is_logged_once_by_its_field(dials, caplog):
    with Node(7, fingerprint=replace(MODEL, config="other")) as node, Puller() as puller:
        puller.introduce(node.peer)
        wait_until(lambda: len(dials) >= 3)
        (warning,) = warnings_in(caplog)
        assert "differs in config" in warning
        assert puller.added == []


def test_peers_are_bounded_and_a_forgotten_one_makes_room(monkeypatch, caplog):
    monkeypatch.setattr(sources, "MOST_PEERS", 2)
    with Node(7) as kept, Node(8, shown=False) as mute, Node(9) as extra, Puller() as puller:
        for _ in range(2):
            puller.introduce(kept.peer, mute.peer, extra.peer, Peer(10, "no\naddress"))
        puller.wait_for(7)
        assert caplog.text.count("has 2 peers") == caplog.text.count("not HOST:PORT") == 1
        monkeypatch.setattr(source_link, "FORGET_SECONDS", 0)
        wait_until(lambda: puller.introduce(extra.peer) == [7, 9])
