"""KV events, as a router on a SUB socket sees them."""

import itertools
import os
from contextlib import ExitStack, closing, contextmanager

import pytest
import zmq

from hostless._native import ffi, lib
from hostless.gpu_runtime import engine as engine_module
from hostless.kvfabric import events
from hostless.kvfabric.event_format import events_for
from hostless.kvfabric.events import KvEvents
from hostless.testbed.tiny_models import write_tiny_model
from support.engines import hosted
from support.event_router import AllBlocksCleared, BlockStored, Router
from support.links import PATIENCE, generate, request
from support.numerics import random_ids
from support.processes import Engine, free_port, wait_until


@pytest.fixture
def subscribe():
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())

        def to(address, topic=b"", *, bind=False, **options):
            subscriber = stack.enter_context(context.socket(zmq.SUB))
            for name, value in ({"rcvtimeo": PATIENCE * 1000, "linger": 0} | options).items():
                setattr(subscriber, name, value)
            subscriber.subscribe(topic)
            (subscriber.bind if bind else subscriber.connect)(address)
            return Router(subscriber)

        yield to


@pytest.fixture
def address(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('kv')}/é v"


def test_the_flags_publish_a_commands_events_under_a_topic(tiny_model, subscribe):
    port, topic = free_port(), "kv@a pod@é"
    with Engine(tiny_model, "--kv-events", port, "--kv-events-topic", topic) as engine:
        assert "can read every prompt" in engine.output()
        router, prompts = subscribe(f"tcp://127.0.0.1:{port}", b"kv@"), []

        def heard_a_prompt():  # a PUB socket drops what it sends before a subscription arrives
            prompts.append(random_ids(16, len(prompts)))
            generate(engine, request([*prompts[-1], 1], 1))
            return router.subscriber.poll(100)

        wait_until(heard_a_prompt)
        router.follow_until(lambda: router.prefixes)
        assert all(each in prompts for each in router.prefixes.values())
        engine.process.terminate()
        router.follow_until(lambda: not router.prefixes)
        assert engine.finish() == 0
    assert router.topics == {topic.encode()}


@contextmanager
def held_back(monkeypatch, model, address, **options):
    """An engine whose events start only on a call, once the router has subscribed."""
    calls = []

    class Late(KvEvents):
        def follow(self, *files):
            calls.append(lambda: self._follow_once_subscribed(*files))

        def _follow_once_subscribed(self, *files):
            assert self._socket.poll(PATIENCE * 1000)
            super().follow(*files)

    monkeypatch.setattr(engine_module, "KvEvents", Late)
    monkeypatch.setattr(zmq, "PUB", zmq.XPUB)  # the same, but it shows subscriptions
    with hosted(model, kv_events=address, **options) as engine:
        yield engine, *calls


def test_a_router_rebuilds_the_engines_cache(monkeypatch, tiny_model, address, subscribe):
    first, other = random_ids(70), random_ids(120)
    with held_back(monkeypatch, tiny_model, address, kv_cache_tokens=128) as (engine, begin):
        router = subscribe(address)
        begin()
        (reply,) = generate(engine, request(first, 11))
        router.follow_until(lambda: router.holds((first + reply.ids)[:80]))
        runs = [each.token_ids[:64] for each in router.events if isinstance(each, BlockStored)]
        assert runs[0] == first[:64]

        fork = first[:32] + other[:17]
        generate(engine, request(fork, 1))
        router.follow_until(lambda: router.holds(fork[:48]))
        assert len(router.prefixes) == engine.status().cached_blocks == 6

        generate(engine, request(other, 1))
        router.follow_until(lambda: router.holds(other[:112]))
        assert sorted(router.prefixes.values()) == [other[:end] for end in range(16, 113, 16)]
    assert router.numbers == list(range(len(router.numbers)))
    assert {each.medium for each in router.events if each != AllBlocksCleared()} == {"CPU"}


def test_a_run_begins_by_clearing_at_number_0(monkeypatch, tiny_model, address, subscribe):
    with held_back(monkeypatch, tiny_model, address) as (engine, begin):
        router = subscribe(address)
        begin()
        assert router.receive() == [AllBlocksCleared()]
        generate(engine, request(random_ids(17), 1))
        cleared, stored = router.receive()
    assert (cleared, stored.parent_block_hash) == (AllBlocksCleared(), None)
    assert (router.numbers, router.topics) == ([0, 1], {b""})


@pytest.fixture(scope="module")
def quick_model(tmp_path_factory):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return write_tiny_model(tmp_path_factory.mktemp("quick"), **sizes, **heads)


def churn(engine, changes):
    """Each block is stored and later removed."""
    goal = engine.status().block_log_head + changes
    prompts = (random_ids(129, seed) for seed in itertools.count(goal))
    while engine.status().block_log_head < goal:
        generate(engine, *(request(each, 1) for each in itertools.islice(prompts, 200)))


def test_a_lapped_log_clears_and_goes_on(monkeypatch, quick_model, address, subscribe, caplog):
    with held_back(monkeypatch, quick_model, address, kv_cache_tokens=1024) as (engine, begin):
        churn(engine, lib.HL_BLOCK_LOG_ENTRIES + 1)
        router = subscribe(address)
        begin()
        assert set(map(type, router.receive() + router.receive())) == {AllBlocksCleared}
        generate(engine, request(prompt := random_ids(33), 1))
        while not isinstance(last := router.receive()[-1], BlockStored):
            pass
    assert last.token_ids == prompt[:32]
    assert "changes behind" in caplog.text


def test_a_subscriber_that_does_not_read_holds_nothing_up(monkeypatch, address, subscribe):
    monkeypatch.setattr(events, "QUEUED_BATCHES", 4)
    large = [events.AllBlocksCleared()] * 5000
    with closing(KvEvents(address)) as publisher:
        router = subscribe(address, rcvhwm=1)

        def sent_one_that_arrives():
            publisher._send(large)
            return router.subscriber.poll(0)

        wait_until(sent_one_that_arrives)
        for _ in range(100):
            publisher._send(large)
        while not router.numbers or router.numbers[-1] < router.numbers[0] + 100:
            wait_until(sent_one_that_arrives)
            router.receive()
    assert len(router.numbers) < 100


@pytest.mark.parametrize("changed", [None, "entry", "contents", "lap"])
def test_only_intact_entries_are_copied(tiny_model, address, monkeypatch, changed):
    files = []
    monkeypatch.setattr(KvEvents, "follow", lambda _, *given: files.extend(given[:2]))
    with hosted(tiny_model, kv_events=address) as engine:
        generate(engine, request(random_ids(49), 1))
        assert engine.status().block_log_head == 3
        status, contents = (bytearray(os.pread(file.fd, file.size, 0)) for file in files)
    region = ffi.from_buffer("HlStatusRegion *", status)
    log = ffi.from_buffer("HlContentsLog *", contents)
    region.block_log[1].name.high ^= changed == "entry"
    log.entries[2].tokens[15] ^= changed == "contents"
    first = lib.HL_BLOCK_LOG_ENTRIES * (changed == "lap")
    room = ffi.new("HlBlockLogEntry[4]"), ffi.new("HlBlockContents[4]")
    intact = lib.hl_copy_block_log(region, log, first, 4, *room)
    assert intact == {None: 3, "entry": 1, "contents": 2, "lap": 0}[changed]


def test_only_chained_blocks_share_an_event():
    def stored(name, parent):
        entry = ffi.new("HlBlockLogEntry *", {"change": lib.HL_BLOCK_STORED, "name": [name, 1]})
        return entry, ffi.new("HlBlockContents *", {"parent": [parent, bool(parent)]})

    merged = events_for([stored(1, 0), stored(2, 1), stored(3, 1), stored(4, 0)], "GPU")
    runs = [(each.parent_block_hash, each.block_hashes) for each in merged]
    assert runs == [(None, [1, 2]), (1, [3]), (None, [4])]
