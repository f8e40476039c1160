"""Readers on `verbs`, with made-up ports. test_readers_on_verbs.py runs these."""

import asyncio
import ctypes
import logging
import threading
from contextlib import ExitStack, closing

import pytest

from hostless._native import lib
from hostless.kvfabric import source_link
from hostless.nic import memlock, node_listeners, readers, verbs, verbs_library
from hostless.nic.fabric import FabricUnusable
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.introductions import describe
from hostless.nic.rdma_ports import find_ports
from hostless.nic.reading import confirm, dial_reader
from support.links import KEY, PATIENCE, until
from support.nodes import (
    BLOCK_BYTES,
    BLOCKS,
    DIRECTORY,
    KV_BLOCKS,
    MODEL,
    STATUS,
    Memory,
    Node,
    Puller,
    transfer,
)
from support.processes import wait_until
from support.sysfs import Sysfs

STAND_IN = ctypes.CDLL("libibverbs.so.1")
# Of tests/csrc/verbs/stand_in/control.h, with each one's place in its list.
DEVICES = {"mlx5_ib": 1, "mlx5_ib_vf": 2, "mlx4_ib": 3, "mlx5_roce": 5}
ACTIVE_PORT = 2


def add_port(sysfs, device, number=ACTIVE_PORT, **settings):
    sysfs.infiniband(device, gid=f"fe80::{DEVICES[device]}00", number=number, **settings)


@pytest.fixture(autouse=True)
def sysfs(tmp_path, monkeypatch):
    """Two InfiniBand ports, of which mlx5_ib is the faster. Both ends see the same."""
    tree = Sysfs(tmp_path)
    add_port(tree, "mlx5_ib", rate=200)
    add_port(tree, "mlx4_ib")
    monkeypatch.setattr(find_ports, "__defaults__", (tmp_path,))
    monkeypatch.setattr(memlock, "lockable_bytes", lambda: None)
    monkeypatch.setattr(memlock, "pinned_bytes", lambda: 0)
    monkeypatch.setattr(verbs_library, "BEACON_SECONDS", 3600)
    for module in (readers, node_listeners):
        monkeypatch.setattr(module, "SWEEP_SECONDS", 0.005)
    yield tree
    assert STAND_IN.stand_in_live_objects() == 0


@pytest.fixture
def stack():
    with ExitStack() as resources:
        yield resources


def dialling(node, *, blocks=True, into=None, pinned_bytes=0, fabric="verbs", **options):
    options = FabricOptions(fabric=fabric, **options)
    more = {"blocks": blocks, "into": into, "pinned_bytes": pinned_bytes}
    return dial_reader(node.address, KEY, options, MODEL, **more)


def reader(node, **settings):
    return closing(asyncio.run(dialling(node, **settings)))


def devices_in(text):
    return [word for word in text.split() if word in DEVICES]


def test_a_mover_gets_every_port_and_each_has_its_own_at_the_source(caplog):
    caplog.set_level(logging.INFO, "hostless.nic.verbs_listener")
    with Node(7) as node, reader(node) as reading:
        assert devices_in(reading.description) == ["mlx5_ib", "mlx4_ib"]
        assert devices_in(" ".join(caplog.messages)) == ["mlx5_ib", "mlx4_ib"]
        for endpoint, flusher in reading.ports:
            assert flusher is None
            for index, region in enumerate(node.regions):
                assert transfer(endpoint, index, region.file.size) == region.bytes[:]


def test_the_ports_can_be_named_and_are_bounded(monkeypatch):
    with Node(7) as node:
        with reader(node, rdma_device="mlx4_ib") as reading:
            assert devices_in(reading.description) == ["mlx4_ib"]
        monkeypatch.setattr(verbs, "MOST_PORTS", 1)
        with reader(node) as reading:
            assert devices_in(reading.description) == ["mlx5_ib"]


def test_ports_that_do_not_open_or_fail_their_test_read_are_left_out(sysfs):
    add_port(sysfs, "mlx5_ib_vf", number=1, rate=400)  # which is down
    add_port(sysfs, "mlx5_roce", rate=400)  # which is on another network
    with Node(7, rdma_device="mlx5_ib") as node:
        with pytest.raises(FabricUnusable, match=r"A test READ from .* by verbs on mlx5_roce"):
            reader(node, rdma_device="mlx5_roce")
        assert len(node.readers) == 0
        with reader(node) as reading:
            assert sorted(devices_in(reading.description)) == ["mlx4_ib", "mlx5_ib"]
            assert len(node.readers) == len(reading.ports) == 2


def test_a_watcher_has_one_port_and_no_key_to_the_blocks():
    with Node(7) as node, reader(node, blocks=False) as reading:
        ((endpoint, _),) = reading.ports
        assert transfer(endpoint, STATUS) == node.regions[STATUS].bytes[:64]
        assert transfer(endpoint, KV_BLOCKS) == lib.HL_FABRIC_OUT_OF_RANGE


@pytest.mark.parametrize("region", [DIRECTORY, STATUS, KV_BLOCKS])
def test_a_reader_cannot_write(region):
    with Node(7) as node, reader(node) as reading:
        before = node.regions[region].bytes[:]
        assert transfer(reading.ports[0][0], region, direction=lib.HL_WRITE) < 0
        assert node.regions[region].bytes[:] == before


def test_a_reader_that_vanishes_is_reclaimed_and_a_silent_one_is_not(monkeypatch):
    monkeypatch.setattr(verbs_library, "BEACON_SECONDS", 0)
    with Node(7) as node:
        node.readers.sweep = lambda: None  # no READ of a beacon until its reader has connected
        with reader(node, blocks=False) as silent:
            objects = STAND_IN.stand_in_live_objects()
            with reader(node):
                assert len(node.readers) == 3
            del node.readers.sweep
            wait_until(lambda: len(node.readers) == 1)
            assert STAND_IN.stand_in_live_objects() == objects
            assert asyncio.run(confirm(node.address, KEY, silent))
            assert transfer(silent.ports[0][0], STATUS) == node.regions[STATUS].bytes[:64]


def test_gpu_blocks_go_by_verbs_and_the_dma_buf_with_a_flusher_on_each_port(stack):
    own = Memory(stack, "destination", BLOCKS * BLOCK_BYTES)
    before = STAND_IN.stand_in_dmabuf_regions()
    with Node(7, blocks="gpu") as node:
        with reader(node, fabric="auto") as reading:
            assert reading.fabric == "verbs"
        assert STAND_IN.stand_in_dmabuf_regions() - before == 2
        with reader(node, fabric="auto", into=own.as_gpu_range()) as reading:
            for endpoint, flusher in reading.ports:
                lib.hl_endpoint_register(endpoint, own.pointer, own.file.size)
                assert transfer(endpoint, KV_BLOCKS) == node.regions[KV_BLOCKS].bytes[:64]
                assert transfer(flusher, 0, 8) == own.bytes[:8]
                assert transfer(flusher, 0, 8, lib.HL_WRITE) < 0
    # For each port: the source's pool, the destination's, and that again for the flusher.
    assert STAND_IN.stand_in_dmabuf_regions() - before == 2 + 2 * 3


def test_a_low_memlock_limit_costs_ports_and_then_verbs(monkeypatch):
    pool = 2**30
    monkeypatch.setattr(memlock, "lockable_bytes", lambda: 3 * pool // 2)
    with Node(7) as node:
        node.listeners._for_movers.shm = None  # as from another machine
        with reader(node, pinned_bytes=pool) as reading:
            assert devices_in(reading.description) == ["mlx5_ib"]
        needs = f"needs {2 * pool + verbs.QUEUE_BYTES:,} bytes .* is {3 * pool // 2:,}; .*ulimit"
        with pytest.raises(FabricUnusable, match=needs):
            reader(node, pinned_bytes=2 * pool)

        monkeypatch.setattr(memlock, "lockable_bytes", lambda: verbs.QUEUE_BYTES)
        with reader(node, fabric="auto") as reading:
            assert reading.fabric == "tcp"
            assert "made no queue pair: RDMA needs" in reading.passed_over["verbs"]


def test_a_slow_registration_holds_up_no_other_hello(monkeypatch):
    pinning, pinned = threading.Event(), threading.Event()
    monkeypatch.setattr(
        readers, "check_room_to_pin", lambda _: pinning.set() or pinned.wait(PATIENCE)
    )

    async def run(node):
        joining = asyncio.create_task(dialling(node))
        await until(pinning.is_set)
        await describe(node.address, KEY, MODEL)
        assert len(node.readers) == 0
        pinned.set()
        (await joining).close()

    with Node(7) as node:
        asyncio.run(run(node))


def test_sources_redial_once_reclaimed_though_no_socket_says_so(monkeypatch):
    monkeypatch.setattr(source_link, "CHECK_SECONDS", 0.05)
    with Node(7) as node, Puller(fabric="verbs") as puller:
        puller.introduce(node.peer)
        puller.wait_for(7)
        node.freeze()
        node.readers.revoke(min(node.readers._epochs))
        node.thaw()
        wait_until(lambda: puller.added == [7, 7])
        puller.wait_for(7)


def test_sources_forget_a_mute_peer_but_only_once_nobody_speaks_of_it(monkeypatch):
    asked = []
    monkeypatch.setattr(source_link, "confirm", lambda *words: asked.append(0) or confirm(*words))
    monkeypatch.setattr(source_link, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(source_link, "GREETING_SECONDS", 0.02)
    with Node(7) as node, Puller(fabric="verbs") as puller:
        puller.introduce(node.peer)
        puller.wait_for(7)
        node.freeze()
        asked.clear()
        wait_until(lambda: len(asked) >= 2)
        assert puller.mover.sources() == {7}
        monkeypatch.setattr(source_link, "FORGET_SECONDS", 0)
        puller.wait_for()


def test_sources_move_up_to_verbs_once_it_works(monkeypatch, caplog):
    monkeypatch.setattr(source_link, "CHECK_SECONDS", 0.05)
    caplog.set_level(logging.INFO)
    with Node(7) as node, Puller() as puller:
        node.listeners._for_movers.shm = None
        monkeypatch.setattr(memlock, "lockable_bytes", lambda: 0)
        puller.introduce(node.peer)
        wait_until(lambda: f"from {node.address} by tcp" in caplog.text)
        monkeypatch.setattr(memlock, "lockable_bytes", lambda: None)
        wait_until(lambda: f"Can pull KV blocks from {node.address} by verbs" in caplog.text)
        puller.wait_for(7)
        assert caplog.text.count("RDMA needs") == 1
