"""Read-only connections over shm and tcp. test_readers_on_verbs.py has the third fabric."""

import asyncio
import mmap
import os
import select
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from hostless._native import lib
from hostless.nic import readers, shm
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.fabric import FabricUnusable, GpuRange
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.handshake import NotReady, RefusedError, ask_node
from hostless.nic.hellos import ReaderWelcome
from hostless.nic.reading import confirm, dial_reader
from support.links import KEY, PATIENCE
from support.nodes import DIRECTORY, KV_BLOCKS, MODEL, STATUS, Node, transfer
from support.processes import wait_until

on_each_fabric = pytest.mark.parametrize("fabric", ["shm", "tcp"])


@pytest.fixture
def node():
    with Node(7) as running:
        yield running


def reader(node, fabric="auto", *, blocks=True, key=KEY, expected=MODEL, **more):
    options = FabricOptions(fabric=fabric)
    dialling = dial_reader(node.address, key, options, expected, blocks=blocks, **more)
    return closing(asyncio.run(dialling))


def endpoint_of(reading):
    ((endpoint, flusher),) = reading.ports
    assert flusher is None
    return endpoint


@on_each_fabric
def test_a_mover_reads_all_three_regions_as_they_change(node, fabric):
    with reader(node, fabric) as reading:
        assert (reading.offer, reading.fabric) == (node.offer, fabric)
        for index, region in enumerate(node.regions):
            region.bytes[:5] = b"later"
            assert transfer(endpoint_of(reading), index, region.file.size) == region.bytes[:]


@on_each_fabric
def test_a_watcher_cannot_reach_the_blocks(node, fabric):
    with reader(node, fabric, blocks=False) as reading:
        assert transfer(endpoint_of(reading), STATUS) == node.regions[STATUS].bytes[:64]
        assert transfer(endpoint_of(reading), KV_BLOCKS) == lib.HL_FABRIC_OUT_OF_RANGE


def test_a_watcher_is_not_even_sent_the_blocks_descriptor(node):
    welcome = asyncio.run(ask_node(node.address, KEY, ReaderWelcome, read="watcher"))
    with pytest.raises(OSError, match="open files"):  # as when the kernel drops one
        asyncio.run(shm.connect(welcome.shm, reader_regions=3))


@on_each_fabric
@pytest.mark.parametrize("region", [DIRECTORY, STATUS, KV_BLOCKS])
def test_a_reader_cannot_write(node, fabric, region):
    before = node.regions[region].bytes[:]
    with reader(node, fabric) as reading:
        outcome = transfer(endpoint_of(reading), region, direction=lib.HL_WRITE)
    assert (outcome, node.regions[region].bytes[:]) == (lib.HL_FABRIC_NO_ACCESS, before)


def test_a_shared_file_cannot_be_written_even_if_it_is_opened_anew(node):
    for fd in node.readers.shown.fds:
        with open(f"/proc/self/fd/{fd}", "r+b", buffering=0) as file:
            with pytest.raises(PermissionError):
                mmap.mmap(file.fileno(), 0)
            with pytest.raises(PermissionError):
                file.write(b"x")


@on_each_fabric
def test_readers_are_bounded_and_one_that_leaves_makes_room(node, fabric, monkeypatch):
    monkeypatch.setattr(readers, "MOST_READERS", 2)
    with reader(node, "shm"):
        with reader(node, "tcp"), pytest.raises(FabricUnusable, match="readers already"):
            reader(node, fabric)
        wait_until(lambda: len(node.readers) == 1)
        with reader(node, fabric) as reading:
            assert transfer(endpoint_of(reading), STATUS) == node.regions[STATUS].bytes[:64]


def test_readers_that_are_killed_leak_nothing_and_the_host_sleeps_again(node):
    program = """
import asyncio, sys
from hostless.nic import address, cluster_key, fabric_options, reading
for fabric in ("shm", "tcp"):
    where = address.Address.parse(sys.argv[1]), cluster_key.ClusterKey.load()
    options = fabric_options.FabricOptions(fabric=fabric)
    vars()[fabric] = asyncio.run(reading.dial_reader(*where, options, None, blocks=True))
print(flush=True)
input()
"""
    before = len(os.listdir("/proc/self/fd"))
    with subprocess.Popen(
        [sys.executable, "-c", program, str(node.address)],
        env=os.environ | KEY.environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline()
        wait_until(lambda: len(node.readers) == 2)
        process.kill()
    wait_until(lambda: len(node.readers) == 0 and len(os.listdir("/proc/self/fd")) <= before)
    assert node.listeners.longest_wait() is None


@on_each_fabric
def test_a_hang_up_shows_when_the_node_stops_and_not_before(node, fabric):
    with reader(node, fabric) as reading:
        transfer(endpoint_of(reading), STATUS)
        assert not select.select([reading.hang_up], [], [], 0)[0]
        node.close()
        assert select.select([reading.hang_up], [], [], PATIENCE)[0]


def test_a_reader_that_was_reclaimed_finds_out(node):
    with reader(node, "tcp") as reading:
        assert asyncio.run(confirm(node.address, KEY, reading))
        node.readers.revoke(*reading.epochs)
        assert not asyncio.run(confirm(node.address, KEY, reading))
        assert transfer(endpoint_of(reading), STATUS) == lib.HL_FABRIC_PEER_GONE


def test_another_key_or_model_is_refused(node):
    with pytest.raises(RefusedError, match="another cluster key"):
        reader(node, key=ClusterKey("the key of another cluster"))
    with pytest.raises(RefusedError, match="differs in weights, tokenizer from the other nodes'"):
        reader(node, expected=replace(MODEL, weights="other", tokenizer="other"))
    assert len(node.readers) == 0


def test_a_pool_is_not_ready_until_it_shows_holdings():
    with Node(7, shown=False) as node:
        with pytest.raises(NotReady, match="no KV blocks yet"):
            reader(node)
        node.listeners.show(node.holdings)
        with reader(node) as reading:
            assert reading.offer == node.offer


@on_each_fabric
@pytest.mark.parametrize("blocks", ["gpu", None])
def test_blocks_outside_the_hosts_memory_are_not_served_but_their_node_is_watched(fabric, blocks):
    with Node(7, blocks=blocks, fabric=fabric) as node:
        with pytest.raises(FabricUnusable, match="No fabric reaches the KV blocks"):
            reader(node)
        with reader(node, blocks=False) as reading:
            assert transfer(endpoint_of(reading), DIRECTORY) == node.regions[DIRECTORY].bytes[:64]


def test_nothing_but_verbs_copies_into_gpu_memory():
    with Node(7, fabric="shm") as node, pytest.raises(FabricUnusable, match="Only verbs can copy"):
        reader(node, into=GpuRange(4096, 4096, None, reorders_writes=False))
