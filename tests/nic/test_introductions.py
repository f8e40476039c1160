"""Introductions and fetches, and how they meet an engine of the release before them."""

import asyncio
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from hostless.nic import later
from hostless.nic.address import Address
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.fetcher import MOST_CALLS, Fetcher
from hostless.nic.handshake import HandshakeServer, NotReady, RefusedError, greet
from hostless.nic.hellos import MOST_FETCHED_NAMES, MOST_PEERS, Introduced
from hostless.nic.introductions import describe, introduce
from hostless.nic.kv_offer import Peer
from hostless.nic.reading import dial_reader
from support.links import KEY, PATIENCE, generate, request, until
from support.nodes import MODEL, Node

NAME = b"sixteen bytes..."


def run(call):
    return asyncio.run(asyncio.wait_for(call, PATIENCE))


@pytest.fixture
def pool():
    with Node(7) as running:
        yield running


def fetching(address, scenario):
    async def with_fetcher():
        with closing(Fetcher(address, KEY)) as fetcher:
            return await scenario(fetcher)

    return run(with_fetcher())


def test_the_longest_introduction_fits_and_a_longer_one_is_cut(pool):
    peers = [Peer(2**32 - 1 - i, "h" * 294 + ":65535") for i in range(MOST_PEERS + 1)]
    assert run(introduce(pool.address, KEY, peers, MODEL)) == Introduced(7, [2**32 - 1])
    assert pool.introductions == [(peers[:MOST_PEERS], MODEL)]


def test_a_pool_hears_of_any_model_until_it_has_one():
    other = replace(MODEL, kv_layout="other")
    with Node(7, shown=False) as pool:
        assert run(introduce(pool.address, KEY, [], other)) == Introduced(None, [])
        assert fetching(pool.address, lambda fetcher: fetcher.fetch(NAME)) == 0
        pool.listeners.show(pool.holdings)
        with pytest.raises(RefusedError, match="differs in kv_layout"):
            run(introduce(pool.address, KEY, [], other))
    assert (pool.introductions, pool.fetches) == ([([], other)], [])


def test_a_pool_and_an_engine_each_say_which_flag_names_them(pool, engine):
    with pytest.raises(RefusedError, match="name it with --pool"):
        run(greet(pool.address, KEY, None))
    with pytest.raises(RefusedError, match="name it with --engine"):
        fetching(Address.parse(engine.address), lambda fetcher: fetcher.fetch(NAME))


def test_fetches_end_in_any_order_and_hold_up_no_other_hello(pool):
    counts = range(1, 3 * MOST_CALLS)

    async def scenario(fetcher):
        calls = asyncio.gather(*(fetcher.fetch(NAME * count) for count in counts))
        await until(lambda: len(pool.fetches) == MOST_CALLS)
        assert await describe(pool.address, KEY, MODEL) == pool.offer
        while not calls.done():
            for names, future in pool.fetches[::-1]:
                if not future.done():
                    future.set_result(len(names) // len(NAME) - 1)
            await asyncio.sleep(0.01)
        return await calls

    assert fetching(pool.address, scenario) == [count - 1 for count in counts]


def test_a_fetch_that_is_given_up_or_fails_or_is_one_too_many_harms_no_other(pool, monkeypatch):
    monkeypatch.setattr(later, "MOST_OUTSTANDING", 3)

    async def scenario(fetcher):
        calls = []
        for names in (NAME, NAME, NAME * (MOST_FETCHED_NAMES + 1)):
            calls.append(asyncio.create_task(fetcher.fetch(names)))
            await until(lambda: len(pool.fetches) == len(calls))
        assert await fetcher.fetch(NAME) == 0
        calls[0].cancel()
        (_, given_up), (_, failing), (names, longest) = pool.fetches
        given_up.set_result(1)
        failing.set_exception(OSError())
        longest.set_result(len(names) // len(NAME))
        return await asyncio.gather(*calls[1:])

    assert fetching(pool.address, scenario) == [0, MOST_FETCHED_NAMES]


def test_a_fetcher_follows_a_restart_and_its_closing_ends_a_call(pool):
    async def scenario(fetcher):
        lost = asyncio.create_task(fetcher.fetch(NAME))
        await until(lambda: pool.fetches)
        pool.close()
        with Node(8, port=pool.address.port) as again:
            calls = []
            while not again.fetches:  # one may yet go into the dead connection
                calls.append(asyncio.create_task(fetcher.fetch(NAME)))
                await asyncio.sleep(PATIENCE / MOST_CALLS / 4)
            again.fetches[0][1].set_result(1)
            (first,), _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        fetcher.close()
        return first.result(), await lost

    assert fetching(pool.address, scenario) == (1, 0)


@contextmanager
def as_the_previous_release(engine):
    """A desk that lends the engine's slots, and answers every hello with a welcome without `kv`."""
    welcome = msgspec.to_builtins(
        run(greet(Address.parse(engine.address), KEY, None)), builtin_types=[bytes]
    )
    del welcome["engine"]["kv"]
    desk = SimpleNamespace(fingerprint=None, answer=lambda _, reply: reply(welcome))
    stop = threading.Event()

    def answer():
        while not stop.is_set():
            if server.socket.poll(50):
                server.answer_one(desk)

    with closing(HandshakeServer(Address.parse("0"), KEY)) as server:
        (thread := threading.Thread(target=answer)).start()
        try:
            yield server
        finally:
            stop.set()
            thread.join()


def test_an_engine_of_the_previous_release_serves_but_shares_no_blocks(engine):
    with as_the_previous_release(engine) as old:
        assert run(greet(old.address, KEY, None)).engine.kv is None
        assert len(generate(old, request([5], 3))[0].ids) == 3
        with pytest.raises(NotReady, match="same release"):
            run(introduce(old.address, KEY, [], MODEL))
        with pytest.raises(NotReady, match="same release"):
            run(dial_reader(old.address, KEY, FabricOptions(), None, blocks=False))


def test_an_engine_tells_frontends_and_readers_the_same_and_readers_take_no_slot(engine):
    address = Address.parse(engine.address)
    offer = run(greet(address, KEY, None)).engine.kv
    readings = [
        run(dial_reader(address, KEY, FabricOptions(), offer.fingerprint, blocks=True))
        for _ in range(20)
    ]
    try:
        assert {reading.offer.node for reading in readings} == {offer.node}
        assert len(generate(engine, request([5], 3))[0].ids) == 3
    finally:
        for reading in readings:
            reading.close()
