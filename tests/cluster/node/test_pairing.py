"""Pairing, on a made-up machine with two sockets and two PCI switches on each."""

import os
from pathlib import Path

import pytest

from hostless.cluster.node.messages import Assignment, Duty
from hostless.cluster.node.pairing import Pairing, pair
from hostless.cluster.node.recipes import recipe
from hostless.cluster.node.survey import Gpu, Port, Survey, survey, working_ports
from hostless.cluster.node.topology import Topology
from hostless.errors import HostlessError
from support import soft_gpu
from support.sysfs import Sysfs, write

CPUS = frozenset(range(16))  # CPU n and CPU n + 8 share a core
SWITCHES = {
    "a": ("pci0000:10/0000:10:01.0/0000:11:00.0", 0),
    "b": ("pci0000:20/0000:20:01.0/0000:21:00.0", 0),
    "c": ("pci0000:90/0000:90:01.0/0000:91:00.0", 1),
    "d": ("pci0000:a0/0000:a0:01.0/0000:a1:00.0", 1),
}


class Board:
    def __init__(self, root):
        self.root, self.gpus, self.ports = root, [], []
        for node, cpus in enumerate(["0-3,8-11", "4-7,12-15"]):
            write(root / f"sys/devices/system/node/node{node}/cpulist", cpus)
        for cpu in CPUS:
            path = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
            write(path, f"{cpu % 8},{cpu % 8 + 8}")

    def _plug(self, switch, link):
        bus = f"0000:{0xB0 + len(self.gpus) + len(self.ports):02x}:00.0"
        bridges, node = SWITCHES[switch]
        write(self.root / "sys/devices" / bridges / bus / "numa_node", node)
        link = self.root / "sys" / link.format(bus)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(self.root / "sys/devices" / bridges / bus)
        return bus

    def with_gpus(self, switches):
        for switch in switches:
            bus = self._plug(switch, "bus/pci/devices/{}")
            self.gpus.append(Gpu(str(len(self.gpus)), bus.upper()))  # as CUDA spells it
        return self

    def with_ports(self, switches, rate=200):
        for switch in switches:
            device = f"mlx5_{len(self.ports)}"
            self._plug(switch, f"class/infiniband/{device}/device")
            self.ports.append(Port(device, 1, rate))
        return self

    def pair(self, *duties, allowed=CPUS, usable=8):
        duties = duties or [engine(n, gpu=n) for n in range(len(self.gpus))]
        found = Survey(tuple(self.gpus), tuple(self.ports))
        pairings = pair(duties, found, Topology(self.root), allowed, usable)
        return [pairings.get(duty.name, Pairing()) for duty in duties]


def engine(number, *flags, gpu=None):
    return Duty(f"engine-{number}", "engine", ("engine", *flags, "--", "--threads=9"), gpu=gpu)


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.mark.parametrize(
    ("gpus", "ports", "chosen"),
    [
        ("abcd", "dcba", [3, 2, 1, 0]),  # the same switch
        ("bd", "ca", [1, 0]),  # or else the same socket
        ("aaaa", "aab", [0, 1, 0, 1]),  # spread over the nearest, and no further
        ("cc", "ab", [0, 1]),
    ],
)
def test_each_gpu_gets_its_nearest_port(board, gpus, ports, chosen):
    pairings = board.with_gpus(gpus).with_ports(ports).pair()
    assert [each.flags for each in pairings] == [(f"--rdma-device=mlx5_{n}:1",) for n in chosen]


def test_a_fast_port_is_shared_before_a_slow_one_is_used(board):
    pairings = board.with_gpus("aa").with_ports("a", rate=25).with_ports("a", rate=400).pair()
    assert [each.port for each in pairings] == ["mlx5_1:1"] * 2


def test_the_file_has_the_last_word_on_ports(board):
    duties = engine(0, gpu=0), engine(1, "--rdma-device=mlx5_0", gpu=1)
    free, named, no_rdma = (
        board.with_gpus("aaa").with_ports("aa").pair(*duties, engine(2, "--fabric=tcp", gpu=2))
    )
    assert free.port == "mlx5_1:1"
    assert (named.port, named.flags) == ("mlx5_0", ())
    assert (no_rdma.port, no_rdma.flags) == (None, ())


def test_no_port_is_forced_where_none_is_on_pci(board):
    board.with_gpus("a").ports += [Port("rxe0", 1, 10), Port("rxe1", 1, 10)]
    assert board.pair()[0].flags == ()


def test_a_port_that_would_fail_its_engine_is_not_offered(tmp_path):
    Sysfs(tmp_path / "sys/class/infiniband").roce("made_up0", "10.0.0.1")  # with no device file
    assert working_ports(tmp_path) == []


def test_a_gpu_engine_stays_on_its_node_within_what_is_allowed(board):
    board.with_gpus("ac").with_ports("c")
    assert str(board.pair()[1]) == "GPU 1, mlx5_0:1, NUMA node 1, CPUs 4-7,12-15"
    assert [each.cpus for each in board.pair(allowed={0, 1})] == [{0, 1}, set()]


@pytest.mark.parametrize(
    ("flags", "usable", "shares"),
    [
        ([()], 8, [("", ())]),
        ([(), ()], 8, [("CPUs 0-3,8-11", ("--threads=4",)), ("CPUs 4-7,12-15", ("--threads=4",))]),
        ([(), ()], 2, [("CPUs 0-3,8-11", ("--threads=1",)), ("CPUs 4-7,12-15", ("--threads=1",))]),
        ([("--threads=1",), ()], 8, [("CPUs 0,8", ()), ("CPUs 1-7,9-15", ("--threads=7",))]),
        ([("--threads=8",), ()], 8, [("", ()), ("", ("--threads=1",))]),
        ([()] * 9, 8, [("", ("--threads=1",))] * 9),
    ],
)
def test_cpu_engines_share_out_whole_cores(board, flags, usable, shares):
    pairings = board.pair(*(engine(n, *words) for n, words in enumerate(flags)), usable=usable)
    assert [(str(each), each.flags) for each in pairings] == shares


@pytest.mark.slow
def test_gpus_count_within_the_list_that_slurm_has_set(tmp_path):
    env = soft_gpu.variables(devices=4) | {"CUDA_VISIBLE_DEVICES": "3,2"}
    duty = engine(0, gpu=1)
    found = survey([duty], os.environ | env)
    (pairing,) = pair([duty], found, Topology(tmp_path), CPUS, 8).values()
    how = recipe(duty, Assignment("first", (duty,), env), "key", pairing, Path())
    assert (how.env["CUDA_VISIBLE_DEVICES"], how.env["CUDA_DEVICE_ORDER"]) == ("2", "PCI_BUS_ID")
    with pytest.raises(HostlessError, match=r"wants GPU 2, .* visible \(3, 2\)"):
        found.gpu_of(engine(1, gpu=2))


def test_added_flags_go_before_the_model(board):
    duty = engine(0, gpu=0)
    (pairing,) = board.with_gpus("a").with_ports("a").pair(duty)
    how = recipe(duty, Assignment("first", (duty,)), "key", pairing, Path())
    assert how.command[-4:] == ("engine", "--rdma-device=mlx5_0:1", "--", "--threads=9")
