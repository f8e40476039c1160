"""This machine's RDMA ports, as the kernel lists them. It needs no libibverbs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from .._native import ffi, lib

SYSFS = Path("/sys/class/infiniband")
MOST_GIDS = 1024  # of one port

INFINIBAND = "InfiniBand"
ETHERNET = "Ethernet"
ROCE_V1 = "IB/RoCE v1"  # also the kind of every GID on InfiniBand
ROCE_V2 = "RoCE v2"


@dataclass(frozen=True)
class Gid:
    index: int
    address: IPv6Address
    kind: str
    netdev: str | None

    @property
    def ip(self) -> IPv4Address | IPv6Address:
        return self.address.ipv4_mapped or self.address

    @property
    def roce_version(self) -> str:
        return self.kind.removeprefix("IB/")


@dataclass(frozen=True)
class RdmaPort:
    device: str
    number: int
    state: str  # DOWN, INIT, ARMED or ACTIVE
    physical_state: str  # LinkUp, Polling, Disabled and so on
    link_layer: str
    rate: float  # Gb/s
    lid: int
    gids: tuple[Gid, ...]  # without the empty entries
    node_type: str = "CA"

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def supported(self) -> bool:
        """Whether it has InfiniBand's transport, which iWARP, EFA and usNIC lack."""
        return self.node_type == "CA" and self.link_layer in (INFINIBAND, ETHERNET)

    def __str__(self) -> str:
        return f"{self.device} port {self.number}"


def find_ports(root: Path = SYSFS) -> list[RdmaPort]:
    """Whatever their state, with mlx5_2 before mlx5_10."""
    return [
        _read_port(device, number, folder)
        for device in sorted(_entries(root), key=_natural_order)
        for number, folder in _numbered(device / "ports")
    ]


def _read_port(device: Path, number: int, folder: Path) -> RdmaPort:
    link_layer = _read(folder / "link_layer") or "Unknown"
    rate = re.match(r"\d+(\.\d+)?", _read(folder / "rate"))
    lid = re.match(r"0x[0-9a-f]+", _read(folder / "lid"))
    return RdmaPort(
        device=device.name,
        number=number,
        state=_read_name(folder / "state"),
        physical_state=_read_name(folder / "phys_state"),
        link_layer=link_layer,
        rate=float(rate[0]) if rate else 0.0,
        lid=int(lid[0], 16) if lid else 0,
        gids=tuple(_read_gids(folder, link_layer)),
        node_type=_read_name(device / "node_type"),
    )


def _read_gids(port: Path, link_layer: str) -> Iterator[Gid]:
    attributes = port / "gid_attrs"
    used = ffi.new("uint32_t[]", MOST_GIDS)
    count = lib.hl_verbs_used_gids(os.fsencode(port / "gids"), used, MOST_GIDS)
    for index in sorted(used[0:count]):
        entry = port / "gids" / str(index)
        try:
            address = IPv6Address(_read(entry))
        except ValueError:
            continue
        if address.is_unspecified:
            continue  # it has just been removed
        kind = _read(attributes / "types" / entry.name)
        if not kind and link_layer == ETHERNET and _entries(attributes):
            continue  # its address has just been removed
        yield Gid(index, address, kind or ROCE_V1, _read(attributes / "ndevs" / entry.name) or None)


def _read(path: Path) -> str:
    """Empty where the kernel refuses, as it does with EINVAL for an unused entry."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _read_name(path: Path) -> str:
    """Of a value such as "4: ACTIVE"."""
    return _read(path).rpartition(": ")[2] or "unknown"


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(entry.name), entry) for entry in _entries(folder) if entry.name.isdecimal())


def _natural_order(device: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), device.name)
