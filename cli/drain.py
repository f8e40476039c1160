"""Move an engine's requests to other engines, and have it leave."""

import argparse
from pathlib import Path

from ..errors import HostlessError
from ..nic.address import Address
from . import arguments, streams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("where", metavar="HOST:PORT|FILE", help="the engine's address, or a cluster file")
    add("role", nargs="?", metavar="ROLE", help="with a file: the engine's name, such as engine-0")
    add(
        "--timeout",
        type=arguments.seconds(0.01),
        default=300.0,
        metavar="SECONDS",
        help="to wait for it to leave; it goes on draining after that (default: %(default)g)",
    )


def run(args: argparse.Namespace) -> int:
    def show(running: int, waiting: int) -> None:
        streams.announce(f"Draining: {running} running, {waiting} waiting")

    if args.role is None:
        import asyncio
        from contextlib import aclosing

        from ..nic.cluster_key import ClusterKey
        from ..nic.draining import drain

        async def follow(address: Address) -> None:
            async with aclosing(drain(address, ClusterKey.load(), args.timeout)) as reports:
                async for report in reports:
                    show(report.running, report.waiting)

        asyncio.run(follow(_address(args.where)))
    else:
        from ..cluster.launch.drain import drain_role

        drain_role(Path(args.where), args.role, args.timeout, show)
    streams.announce(f"{args.role or f'The engine at {args.where}'} has left.")
    return 0


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise HostlessError(
            f"{error}; give an engine's address, or a cluster file and then a role "
            "that `hostless status` lists."
        ) from None
