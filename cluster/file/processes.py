"""Lists a cluster's processes, and gives each its ports and its GPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from ...nic.address import Address
from .claims import Claims
from .names import is_loopback, is_wildcard
from .problems import Problems
from .spec import Group, Kind

FIRST_PORTS: dict[Kind, int] = {"etcd": 5379, "pool": 5700, "engine": 5600, "frontend": 8000}
"""In the order of starting. etcd's is not 2379, where its package may have started another."""


@dataclass(kw_only=True)
class Process:
    name: str
    group: Group
    machine: str
    address: str
    gpu: int | None
    rank: int  # among those of its group at that address
    ports: dict[str, int] = field(default_factory=dict)  # by the key that sets each


def list_processes(
    groups: Sequence[tuple[Group, Sequence[str]]], addresses: Mapping[str, str], problems: Problems
) -> list[Process]:
    """Of each group, on each of its machines."""
    processes: list[Process] = []
    for kind in FIRST_PORTS:
        before = len(processes)
        for group, machines in (pair for pair in groups if pair[0].kind == kind):
            ranks: Counter[str] = Counter()
            gpus: Sequence[int | None] = group.gpus or [None]
            for machine, gpu in product(machines, gpus):
                address = addresses[machine]
                name, rank = f"{kind}-{len(processes) - before}", ranks[address]
                ranks[address] += 1
                processes.append(
                    Process(
                        name=name, group=group, machine=machine, address=address, gpu=gpu, rank=rank
                    )
                )
    in_file_order = sorted(processes, key=lambda process: process.group.line)
    _give_ports(in_file_order, Claims(problems))
    _claim_gpus_and_paths(in_file_order, Claims(problems))
    return processes


def event_socket(group: Group) -> Address | None:
    """Where its first engine listens for subscribers. Any other address is a subscriber's own."""
    try:
        address = Address.parse(group.settings.get("kv_events") or "")
    except ValueError:
        return None
    listens = address.port and (is_wildcard(address.host) or is_loopback(address.host))
    return address if listens else None


def _give_ports(processes: Sequence[Process], claims: Claims) -> None:
    """A default steps aside for a port in the file, but for the 8000 that clients count on."""
    with_frontend = set()
    for process in processes:
        group, events = process.group, event_socket(process.group)
        given = {
            "port": group.port,
            "peer-port": group.settings.get("peer_port"),
            "tcp-port": group.settings.get("tcp_port"),
            "kv-events": events and events.port,
        }
        if group.kind == "frontend" and not group.port and process.address not in with_frontend:
            with_frontend.add(process.address)
            given["port"] = FIRST_PORTS["frontend"]
        for key, port in given.items():
            if port:
                port += process.rank
                process.ports[key] = claims.take_port(process.address, port, group, key)
    for process in processes:
        group = process.group
        for key in ("port", "peer-port") if group.kind == "etcd" else ("port",):
            if key not in process.ports:
                first = FIRST_PORTS[group.kind]
                process.ports[key] = claims.take_free_port(process.address, first, group)


def _claim_gpus_and_paths(processes: Sequence[Process], claims: Claims) -> None:
    with_gpus = {p.machine for p in processes if p.group.settings.get("device") == "cuda"}
    for process in processes:
        group, machine = process.group, process.machine
        device, events = group.settings.get("device"), group.settings.get("kv_events") or ""
        # `auto` takes the first GPU, on a machine that is known to have one.
        if device == "cuda" or (device == "auto" and machine in with_gpus):
            remedy = 'give each engine its own in `gpus`, or device = "cpu"'
            claims.take(machine, f"GPU {process.gpu or 0}", group, "gpus", remedy)
        if disk := group.settings.get("disk"):
            claims.take(machine, f"the folder {disk}", group, "disk", "give each pool its own")
        if events.startswith("ipc://"):
            remedy = "use tcp://*:PORT, where each engine takes the next port"
            claims.take(machine, events, group, "kv-events", remedy)
