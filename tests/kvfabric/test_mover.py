"""The mover's thread over real endpoints. tests/csrc/mover_cases.cpp pins its rules."""

import hashlib
import os
import select
import socket
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from hostless._native import ffi, lib
from hostless.kvfabric.mover import Mover
from hostless.kvfabric.pool.catalogue import MEMORY, Catalogue
from hostless.kvfabric.pool.memory import Memory
from hostless.kvfabric.pool.pull_page import PullPage
from support.processes import PATIENCE, wait_until

BLOCKS = 96
BLOCK_BYTES = 65536 + 24  # large enough to be streamed, and at no cache line's start
on_both_fabrics = pytest.mark.parametrize("fabric", ["shm", "tcp"])


def name_of(number):
    return hashlib.blake2b(b"%d" % number, digest_size=16).digest()


def contents_of(number):
    return (np.arange(BLOCK_BYTES // 8) + (number << 32)).tobytes()


class Source:
    def __init__(self, stack):
        self.stack = stack
        self.catalogue = stack.enter_context(closing(Catalogue(BLOCKS, 0)))
        self.memory = stack.enter_context(closing(Memory(BLOCKS, BLOCK_BYTES)))

    def publish(self, numbers):
        for number in numbers:
            (block,) = self.catalogue.take(MEMORY, 1)
            self.memory.block(block)[:] = contents_of(number)
            self.catalogue.publish(block, name_of(number))
            self.catalogue.report()

    def port(self, fabric):
        files = [self.catalogue.directory, self.catalogue.status_region, self.memory.file]
        if fabric == "shm":
            return lib.hl_shm_connect([file.fd for file in files], len(files), -1), None
        endpoint, far = tcp_pair()
        mapped = [ffi.from_buffer("uint8_t[]", file.map()) for file in files]
        regions = [(each, len(each), False) for each in mapped]
        target = lib.hl_tcp_expose(far.detach(), regions, len(regions), -1, self.memory.file.fd)
        self.stack.callback(lambda _kept=mapped: lib.hl_target_revoke(target))
        return endpoint, None


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        return lib.hl_tcp_connect(near.detach()), listener.accept()[0]


class Device:
    def __init__(self, stack, *, doorbells=True, timeout=PATIENCE):
        self.memory = stack.enter_context(closing(Memory(BLOCKS, BLOCK_BYTES)))
        self.pulls, self.figures = PullPage(), ffi.new("HlMoverFigures *")
        self.wakes_mover, self.wakes_device = os.eventfd(0), os.eventfd(0)
        stack.callback(os.close, self.wakes_mover)
        stack.callback(os.close, self.wakes_device)
        self.doorbells = doorbells
        threads = set(os.listdir("/proc/self/task"))
        self.mover = Mover(
            self.pulls.native,
            self.memory.address,
            BLOCKS * BLOCK_BYTES,
            BLOCK_BYTES,
            self.figures,
            timeout,
            wakes_mover=self.wakes_mover if doorbells else None,
            wakes_device=self.wakes_device if doorbells else None,
        )
        stack.callback(self.mover.close)
        started = (
            Path("/proc/self/task", id_) for id_ in {*os.listdir("/proc/self/task")} - threads
        )
        (self.thread,) = (each for each in started if "mover" in (each / "comm").read_text())

    def connect(self, node, *ports):
        self.mover.add_source(node, lib.hl_directory_layout(BLOCKS, BLOCKS), ports)

    def post(self, node, numbers):
        """Name n goes to block n, modulo the pool."""
        blocks = [number % BLOCKS for number in numbers]
        index = self.pulls.post(node, [name_of(number) for number in numbers], blocks)
        os.eventfd_write(self.wakes_mover, 1)
        return index, numbers

    def finish(self, index, numbers):
        """Returns how many landed, and checks their bytes."""
        deadline = time.monotonic() + PATIENCE
        while (landed := self.pulls.collect(index)) is None:
            assert time.monotonic() < deadline
            if select.select([self.wakes_device], [], [], PATIENCE if self.doorbells else 0.002)[0]:
                os.eventfd_read(self.wakes_device)
        for number in numbers[:landed]:
            assert bytes(self.memory.block(number % BLOCKS)) == contents_of(number)
        return landed

    def pull(self, node, numbers):
        return self.finish(*self.post(node, numbers))

    def sleeps(self):
        return int(
            (self.thread / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]
        )


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@on_both_fabrics
@pytest.mark.parametrize(("ports", "doorbells"), [(1, True), (3, False)])
def test_blocks_land_up_to_the_first_that_the_source_lacks(stack, fabric, ports, doorbells):
    source, device = Source(stack), Device(stack, doorbells=doorbells)
    source.publish([*range(40), *reversed(range(40, 80)), 81])
    device.connect(7, *(source.port(fabric) for _ in range(ports)))
    pulls = [device.post(7, range(60)), device.post(7, range(60, 82)), device.post(8, [90])]
    assert [device.finish(*pull) for pull in pulls] == [60, 20, 0]
    assert (device.figures.bytes, device.figures.rejected_blocks) == (80 * BLOCK_BYTES, 0)
    assert device.figures.busy_ns > 0
    assert device.mover.sources() == {7}


@on_both_fabrics
def test_what_lands_is_right_while_the_source_evicts_it(stack, fabric):
    source, device = Source(stack), Device(stack)
    source.publish(range(BLOCKS))
    device.connect(1, source.port(fabric))
    for oldest in range(0, 640, 16):
        pull = device.post(1, range(oldest + 31, oldest - 1, -1))
        source.publish(range(oldest + BLOCKS, oldest + BLOCKS + 16))
        assert device.finish(*pull) >= 16


def test_a_silent_source_is_given_up_and_holds_up_no_other(stack):
    source, patient, hasty = Source(stack), Device(stack), Device(stack, timeout=0.05)
    source.publish(range(40))
    for device in (patient, hasty):
        endpoint, far = tcp_pair()
        stack.enter_context(far)
        device.connect(1, (endpoint, None))
    patient.connect(2, source.port("tcp"))
    stuck = patient.post(1, [50])
    assert patient.pull(2, range(40)) == 40
    assert patient.pulls.collect(stuck[0]) is None
    patient.mover.remove_source(1)
    assert (patient.finish(*stuck), patient.mover.sources()) == (0, {2})

    assert hasty.pull(1, [50]) == 0
    assert (hasty.mover.sources(), hasty.figures.failed_connections) == (set(), 1)


def test_an_idle_source_that_hangs_up_is_no_longer_listed(stack):
    device = Device(stack)
    endpoint, far = tcp_pair()
    device.connect(1, (endpoint, None))
    assert device.mover.sources() == {1}
    far.close()
    wait_until(lambda: not device.mover.sources())
    device.mover.remove_source(1)


def test_closing_ends_pulls_and_connections_even_while_sources_are_added(stack):
    device = Device(stack)
    pairs = [tcp_pair() for _ in range(20)]
    device.connect(1, (pairs[0][0], None))
    stuck = device.post(1, [5])
    adders = [
        threading.Thread(target=device.connect, args=(node, (endpoint, None)))
        for node, (endpoint, _) in enumerate(pairs[1:], 2)
    ]
    for adder in adders:
        adder.start()
        if adder is adders[9]:
            device.mover.close()
    for adder in adders:
        adder.join()
    assert (device.pulls.collect(stuck[0]), device.mover.sources()) == (0, set())
    for _, far in pairs:
        with far:
            far.settimeout(PATIENCE)
            while far.recv(4096):
                pass


def test_an_idle_mover_gets_pages_ready_only_once_it_has_a_source_and_then_sleeps(stack):
    source, rung, polling = Source(stack), Device(stack), Device(stack, doorbells=False)
    rung.connect(1, source.port("shm"))
    wait_until(lambda: os.fstat(rung.memory.file.fd).st_blocks > 0)
    assert os.fstat(polling.memory.file.fd).st_blocks == 0

    def both_rest():
        before = rung.sleeps(), polling.sleeps()
        time.sleep(0.3)
        asleep = (rung.thread / "stat").read_text().split()[2] == "S"
        return asleep and rung.sleeps() == before[0] and polling.sleeps() <= before[1] + 2

    wait_until(both_rest)
