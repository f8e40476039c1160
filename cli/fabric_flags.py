"""The flags that choose and set up a fabric."""

import argparse
from dataclasses import fields

from ..nic.fabric_options import FABRICS, FabricOptions
from .arguments import count


def add_fabric_flags(parser: argparse.ArgumentParser, *, listens: bool = False) -> None:
    add = parser.add_argument_group("fabric").add_argument
    add(
        "--fabric",
        choices=["auto", *FABRICS],
        default="auto",
        help=f"auto takes the first of {', '.join(FABRICS)} that both ends have (default: auto)",
    )
    add(
        "--rdma-device",
        metavar="NAME[:PORT]",
        help="for verbs (default: the active port that is nearest to the peer)",
    )
    add(
        "--gid-index",
        type=count(0, 255),
        metavar="N",
        help="for verbs (default: a routable RoCE v2 GID, or 0 on InfiniBand)",
    )
    add(
        "--rdma-traffic-class",
        type=count(0, 255),
        default=0,
        metavar="N",
        help="for RoCE: 4 times the DSCP of the lossless class (default: the other end's, or 0)",
    )
    if listens:
        add(
            "--tcp-port",
            type=count(0, 65535),
            default=0,
            metavar="N",
            help="of the tcp fabric, at the host of --listen (default: any that is free)",
        )


def fabric_options(args: argparse.Namespace) -> FabricOptions:
    names = [field.name for field in fields(FabricOptions)]
    return FabricOptions(**{name: getattr(args, name) for name in names if name in args})
