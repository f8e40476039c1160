"""The flags with which `engine`, `pool` and `frontend` find each other in etcd."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Literal

from ..cluster.membership.location import HOST, EtcdLocation
from ..errors import HostlessError
from ..nic.address import Address
from . import arguments

if TYPE_CHECKING:
    from ..frontends.membership import Membership
    from ..nic.cluster_key import ClusterKey

LEASE_SECONDS = 10


def add_etcd_flags(parser: argparse.ArgumentParser, *, registers: bool = False) -> None:
    add = parser.add_argument_group("membership").add_argument
    add(
        "--etcd",
        type=_location,
        metavar="URL",
        help=f"{'register in' if registers else 'find engines and pools in'} etcd, such as "
        "http://HOST:2379/CLUSTER; for several endpoints, use commas",
    )
    if registers:
        add(
            "--advertise",
            type=_advertised,
            metavar="HOST[:PORT]",
            help="the address to register (default: that of --listen, or for 0.0.0.0 this "
            "machine's on the way to etcd)",
        )
        add(
            "--etcd-lease",
            type=arguments.count(1, 3600),
            default=LEASE_SECONDS,
            metavar="SECONDS",
            help="that a silent node stays registered (default: %(default)s)",
        )


def membership(args: argparse.Namespace, key: "ClusterKey") -> "Membership | None":
    if args.etcd is None:
        return None
    from ..cluster.membership.watch import EtcdMembership

    return EtcdMembership(args.etcd, key)


@contextmanager
def registrar(
    args: argparse.Namespace, kind: Literal["engine", "pool"], key: "ClusterKey", stop: int
) -> Iterator[Callable[[Address], None]]:
    """Call it with the address that the node listens on, once that is ready."""
    if args.etcd is None:
        if args.advertise:
            raise HostlessError("--advertise is the address to register in etcd; give --etcd too.")
        yield lambda _: None
        return
    from ..cluster.membership.advertised import advertised
    from ..cluster.membership.registration import Registration
    from ..frontends.membership import Node

    with closing(Registration(args.etcd, key, args.etcd_lease)) as registration:
        yield lambda listening: registration.start(
            lambda etcd: Node(advertised(listening, args.advertise, etcd), kind), stop
        )


def _location(text: str) -> EtcdLocation:
    try:
        return EtcdLocation.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _advertised(text: str) -> Address:
    """Port 0 stands for the one that the node listens on."""
    text = text.strip()
    is_host = HOST.fullmatch(text) and not text.isdigit()
    address = arguments.address(f"{text}:0" if is_host else text)
    is_name = address.is_ipv6 or HOST.fullmatch(address.host)
    if text.isdigit() or not is_name or address.host in ("0.0.0.0", "::"):
        raise argparse.ArgumentTypeError(f"{text!r} is no host that other machines could dial")
    return address
