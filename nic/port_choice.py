"""Which RDMA port and GID to use, alone or towards a given peer."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from ..errors import HostlessError
from .port_faults import PortFault, interface_of, port_fault
from .rdma_ports import INFINIBAND, ROCE_V2, Gid, RdmaPort

Ip = IPv4Address | IPv6Address

MOST_LISTED = 12
# The kernel's GID table has no netmasks, so these stand in for them.
SUBNET_BYTES = {4: 3, 6: 8}


@dataclass(frozen=True)
class PortChoice:
    port: RdmaPort
    gid: Gid

    @property
    def last_resort(self) -> PortFault | None:
        """Set if this choice reaches only peers on the same link."""
        if self.port.link_layer == INFINIBAND:
            return None
        if self.gid.kind != ROCE_V2:
            return PortFault(
                "RoCE v1 crosses no router and cannot talk to RoCE v2",
                "use a RoCE v2 GID, if the adapter has one",
            )
        if not _routable(self.gid.ip):
            interface = self.gid.netdev or interface_of(self.port)
            return PortFault(
                f"{self.gid.ip} crosses no router",
                f"run `ip address add ADDRESS/PREFIX dev {interface}`",
            )
        return None

    def __str__(self) -> str:
        if self.port.link_layer == INFINIBAND:
            gid = f", GID {self.gid.index}" if self.gid.index else ""
            return f"{self.port}, InfiniBand, LID {self.port.lid}{gid}"
        return f"{self.port}, {self.gid.roce_version}, GID {self.gid.index} ({self.gid.ip})"


def choose_port(
    ports: Sequence[RdmaPort],
    *,
    device: str | None = None,
    gid_index: int | None = None,
    local_address: str | None = None,
    peer_link_layer: str | None = None,
    peer_gid: IPv6Address | None = None,
    peer_gid_kind: str | None = None,
    taken: Container[IPv6Address] = (),
) -> PortChoice:
    """`device` is NAME or NAME:PORT, and `local_address` is this end's IP in the handshake.

    `peer_gid_kind` is the peer's `Gid.kind`, which on Ethernet must be ours too. Of ports that are
    equally near the peer, one with a GID in `taken` comes last.
    """
    ports = _usable(ports if device is None else named_ports(ports, device), peer_link_layer)
    choices = [PortChoice(port, gid) for port in ports for gid in port.gids]
    if gid_index is not None:
        choices = _with_index(choices, gid_index)
    peer = None if peer_gid is None else peer_gid.ipv4_mapped or peer_gid
    fitting = [choice for choice in choices if _can_reach(choice, peer, peer_gid_kind)]
    if not fitting:
        theirs = filter(None, [(peer_gid_kind or "").removeprefix("IB/"), str(peer or "")])
        raise HostlessError(
            f"The peer's GID ({', '.join(theirs)}) differs in address family or RoCE version from "
            f"{_listed(choices)}; give both ends addresses of one family, or choose GIDs that "
            "match with --gid-index."
        )
    local = _parsed(local_address)
    # Of equals, `max` takes the first: the lowest device, port and index.
    return max(fitting, key=lambda choice: _merit(choice, local, peer, taken))


def named_ports(ports: Sequence[RdmaPort], device: str) -> list[RdmaPort]:
    """Those that --rdma-device means."""
    named = [port for port in ports if device in (port.device, f"{port.device}:{port.number}")]
    if ports and not named:
        raise HostlessError(
            f"There is no RDMA device or port {device!r}; give --rdma-device one of "
            f"{_listed((f'{port.device}:{port.number}' for port in ports), ', ')}."
        )
    return named


def _usable(ports: Sequence[RdmaPort], link_layer: str | None) -> list[RdmaPort]:
    if not ports:
        raise HostlessError(
            "This machine has no RDMA device; load its adapter's driver (such as mlx5_ib), "
            "or use --fabric tcp."
        )
    supported = [port for port in ports if port.supported]
    alike = [port for port in supported if link_layer in (None, port.link_layer)]
    if supported and not alike:
        raise HostlessError(
            f"The peer's RDMA port is {link_layer}, which cannot talk to "
            f"{_listed((f'{port} ({port.link_layer})' for port in supported), ', ')}; "
            "choose ports of one kind with --rdma-device, or use --fabric tcp."
        )
    if usable := [port for port in alike if port_fault(port) is None]:
        return usable
    closest = max(alike or ports, key=lambda port: (port.active, port.physical_state == "LinkUp"))
    fault = port_fault(closest)
    assert fault
    raise HostlessError(f"No RDMA port is usable: {fault.cause}; {fault.remedy}.")


def _with_index(choices: list[PortChoice], index: int) -> list[PortChoice]:
    if found := [choice for choice in choices if choice.gid.index == index]:
        return found
    entries = (f"{choice.gid.index} ({_entry(choice)})" for choice in choices)
    raise HostlessError(
        f"GID {index} is empty or does not exist; leave --gid-index out, or give it one of "
        f"{_listed(entries, ', ')}."
    )


def _entry(choice: PortChoice) -> str:
    version = INFINIBAND if choice.port.link_layer == INFINIBAND else choice.gid.roce_version
    return f"{version} {choice.gid.ip} on {choice.port}"


def _can_reach(choice: PortChoice, peer: Ip | None, peer_kind: str | None) -> bool:
    return choice.port.link_layer == INFINIBAND or (
        peer_kind in (None, choice.gid.kind)
        and (peer is None or peer.version == choice.gid.ip.version)
    )


def _merit(
    choice: PortChoice, local: Ip | None, peer: Ip | None, taken: Container[IPv6Address]
) -> tuple[float, ...]:
    """Greater is better, and an earlier place outweighs all later ones."""
    ip = choice.gid.ip
    spare = not any(gid.address in taken for gid in choice.port.gids)
    shared_bits = _shared_bits(ip, peer)
    shared_subnet_bytes = min(shared_bits // 8, SUBNET_BYTES[ip.version])
    if choice.port.link_layer == INFINIBAND:
        # As good as the best RoCE GID. Only its subnet prefix says where it is.
        return True, True, shared_subnet_bytes, spare, False, 0, True, choice.port.rate
    return (
        choice.gid.kind == ROCE_V2,
        _routable(ip) == (peer is None or _routable(peer)),
        shared_subnet_bytes,
        spare,
        ip == local and _routable(ip),
        shared_bits if _routable(ip) else 0,
        ip.version == 4,
        choice.port.rate,
    )


def _routable(ip: Ip) -> bool:
    return not (ip.is_link_local or ip.is_loopback)


def _shared_bits(ip: Ip, other: Ip | None) -> int:
    if other is None or other.version != ip.version:
        return 0
    return ip.max_prefixlen - (int(ip) ^ int(other)).bit_length()


def _parsed(address: str | None) -> Ip | None:
    try:
        ip = ip_address((address or "").partition("%")[0])
    except ValueError:
        return None
    return ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip


def _listed(things: Iterable[object], separator: str = " and ") -> str:
    names = [str(thing) for thing in things]
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return separator.join(names[:MOST_LISTED]) + more
