"""Gives each engine its share of a machine: a GPU with what lies nearest to it, or some cores."""

import ctypes
import os
import platform
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass

from .flags import fabric_options, flag, whole_flag
from .messages import Duty
from .survey import Port, Survey
from .topology import Place, Topology, cpu_list

_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}.get(platform.machine())
_MPOL_PREFERRED = 1  # to bind would kill an engine when its node is full and another has room
_MOST_NODES = 1024
_libc = ctypes.CDLL(None)


@dataclass(frozen=True)
class Pairing:
    gpu: str | None = None  # for CUDA_VISIBLE_DEVICES
    port: str | None = None
    numa_node: int | None = None
    cpus: frozenset[int] = frozenset()  # none means any
    flags: tuple[str, ...] = ()  # to add

    def __str__(self) -> str:
        parts = [
            self.gpu and f"GPU {self.gpu}",
            self.port,
            self.numa_node is not None and f"NUMA node {self.numa_node}",
            self.cpus and f"CPUs {cpu_list(self.cpus)}",
        ]
        return ", ".join(str(part) for part in parts if part)

    def confine(self) -> None:
        """The calling thread, and all that it starts. A container may forbid either step."""
        if self.cpus:
            with suppress(OSError):
                os.sched_setaffinity(0, self.cpus)
        if self.numa_node is not None and _SET_MEMPOLICY:
            nodes = (1 << self.numa_node).to_bytes(_MOST_NODES // 8, "little")
            call, mode, size = map(ctypes.c_long, (_SET_MEMPOLICY, _MPOL_PREFERRED, _MOST_NODES))
            _libc.syscall(call, mode, nodes, size)


def pair(
    duties: Sequence[Duty], found: Survey, topology: Topology, allowed: Set[int], usable_cores: int
) -> dict[str, Pairing]:
    """By role. `usable_cores` may be fewer than the `allowed` CPUs have, under a quota."""
    engines = [duty for duty in duties if duty.kind == "engine"]
    on_cpu = [duty for duty in engines if duty.gpu is None]
    pairings = _share_cores(on_cpu, topology.cores(allowed), usable_cores)
    ports = _Ports(found.ports, topology, engines)
    nodes = topology.numa_nodes()
    for duty in engines:
        if duty.gpu is None:
            continue
        gpu = found.gpu_of(duty)
        place = topology.of_gpu(gpu.bus)
        options = fabric_options(duty)
        free_to_choose = options.allows("verbs") and options.rdma_device is None
        nearest = ports.take_nearest(place) if free_to_choose else None
        node = place.numa_node if len(nodes) > 1 else None
        pairings[duty.name] = Pairing(
            gpu=gpu.selector,
            port=nearest or options.rdma_device,
            numa_node=node,
            cpus=frozenset() if node is None else nodes.get(node, frozenset()) & allowed,
            flags=(f"--rdma-device={nearest}",) if nearest else (),
        )
    return pairings


class _Ports:
    def __init__(self, ports: Sequence[Port], topology: Topology, engines: Sequence[Duty]) -> None:
        self._places = {port: topology.of_adapter(port.device) for port in ports}
        named = [flag(duty, "rdma-device") for duty in engines]
        self._users = Counter(
            port for port in ports for name in named if name in (port.device, str(port))
        )

    def take_nearest(self, gpu: Place) -> str | None:
        """Of equally near ports, the one that leaves an engine the most bandwidth.

        Where sysfs does not tell, the engine does better to pick a port for each peer.
        """
        if not (gpu.bridges and any(place.bridges for place in self._places.values())):
            return None
        port = min(
            self._places,
            key=lambda port: (
                gpu.distance(self._places[port]),
                -max(port.rate, 1) / (self._users[port] + 1),
            ),
        )
        self._users[port] += 1
        return str(port)


def _share_cores(
    engines: Sequence[Duty], cores: list[frozenset[int]], usable: int
) -> dict[str, Pairing]:
    if len(engines) < 2:
        return {}
    fixed = {duty.name: whole_flag(duty, "threads") or 0 for duty in engines}
    taken, others = sum(fixed.values()), max(1, list(fixed.values()).count(0))
    share = (len(cores) - taken) // others
    threads = max(1, (usable - taken) // others)
    enough = sum(count or max(share, 1) for count in fixed.values()) <= len(cores)
    pairings = {}
    for name, count in fixed.items():
        own, cores = (cores[: count or share], cores[count or share :]) if enough else ([], cores)
        flags = () if count else (f"--threads={threads}",)
        pairings[name] = Pairing(cpus=frozenset[int]().union(*own), flags=flags)
    return pairings
