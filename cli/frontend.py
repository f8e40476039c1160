"""Serve the OpenAI API for engines that run elsewhere."""

import argparse

from ..frontends.routing.policies import POLICIES
from ..nic.address import Address
from . import arguments
from .etcd_flags import add_etcd_flags, membership
from .fabric_flags import add_fabric_flags
from .frontend_flags import add_frontend_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        type=_addresses,
        action="extend",
        default=[],
        metavar="HOST:PORT",
        help="as given to `hostless engine --listen`; for several, repeat it or use commas",
    )
    parser.add_argument(
        "--pool",
        type=_addresses,
        action="extend",
        default=[],
        metavar="HOST:PORT",
        help="as given to `hostless pool --listen`; for several, repeat it or use commas",
    )
    parser.add_argument(
        "--routing",
        choices=POLICIES,
        default=POLICIES[0],
        help="how a request's engine is picked (default: %(default)s)",
    )
    parser.add_argument(
        "--connect-timeout",
        type=arguments.seconds(0.1),
        default=1800.0,
        metavar="SECONDS",
        help="to wait for a first engine to come up (default: %(default)g)",
    )
    add_etcd_flags(parser)
    add_frontend_flags(parser)
    add_fabric_flags(parser)
    arguments.add_common_flags(parser)
    parser.set_defaults(refuse=parser.error)


def run(args: argparse.Namespace) -> int:
    if not args.engine and args.etcd is None:
        args.refuse("a frontend needs engines: give --engine HOST:PORT, or --etcd URL")
    from ..frontends.listening import bind
    from ..nic.cluster_key import ClusterKey
    from .server_settings import server_settings, tls_files
    from .serving import Serving

    sockets = bind(args.host, args.port)
    tls, settings = tls_files(args), server_settings(args)
    key = ClusterKey.load()
    cluster = {"pools": args.pool, "routing": args.routing, "membership": membership(args, key)}
    serving = Serving(args, sockets, settings, tls)
    serving.run(lambda: serving.serve(args.engine, key, args.connect_timeout, **cluster))
    return 0


def _addresses(text: str) -> list[Address]:
    parts = text.replace(",", " ").split() or [text]
    return [arguments.peer_address(part) for part in parts]
