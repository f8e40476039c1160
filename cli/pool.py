"""Keep engines' KV blocks in memory and on disk, and serve them back."""

import argparse
import logging
import os
from contextlib import closing
from pathlib import Path

from ..errors import HostlessError
from ..kvfabric.pool.options import PoolOptions
from ..kvfabric.pool.sizes import parse_size, shown
from . import arguments, signals, streams
from .etcd_flags import add_etcd_flags, registrar
from .fabric_flags import add_fabric_flags, fabric_options
from .stop import Stop

log = logging.getLogger(__name__)

LEAST_BYTES = 16 * 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--listen",
        type=arguments.address,
        required=True,
        metavar="HOST:PORT",
        help="where frontends and engines find this pool",
    )
    add(
        "--memory",
        type=size,
        required=True,
        metavar="SIZE",
        help="for blocks, such as 64GiB; G and GiB are 2**30 bytes, and GB is 10**9",
    )
    add("--disk", type=folder, metavar="DIR", help="a folder that keeps blocks across restarts")
    add("--disk-size", type=size, metavar="SIZE", help="of the blocks in --disk, such as 1TiB")
    add(
        "--shutdown-timeout",
        type=arguments.seconds(0),
        default=PoolOptions.shutdown_timeout,
        metavar="SECONDS",
        help="that writes to disk get after Ctrl-C or SIGTERM (default: %(default)g)",
    )
    add_etcd_flags(parser, registers=True)
    add_fabric_flags(parser, listens=True)


def size(text: str) -> int:
    try:
        parsed = parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if parsed < LEAST_BYTES:
        raise argparse.ArgumentTypeError(
            f"{text!r} is {shown(parsed)}, too little for a few blocks; give a size such as 64GiB"
        )
    return parsed


def folder(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError("the folder's name is blank")
    return Path(os.path.expanduser(text))


def run(args: argparse.Namespace) -> int:
    options = _options(args)
    stop = Stop(signals.as_pipe())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import asyncio

    from ..kvfabric.pool.host import host
    from ..nic.cluster_key import ClusterKey
    from ..nic.engine_fabrics import EngineFabrics
    from ..nic.handshake import HandshakeServer

    key = ClusterKey.load()
    with (
        registrar(args, "pool", key, stop.wanted) as register,
        closing(HandshakeServer(args.listen, key)) as handshakes,
        closing(EngineFabrics(fabric_options(args), handshakes.address.host)) as fabrics,
    ):

        def on_ready() -> None:
            log.info("Fabrics: %s", fabrics)
            stop.serving = True
            register(handshakes.address)
            streams.announce(f"Pool ready at {handshakes.address}")

        asyncio.run(host(options, key, handshakes, fabrics, stop.wanted, on_ready))
    return 0


def _options(args: argparse.Namespace) -> PoolOptions:
    from ..gpu_runtime.machine import available_memory

    if args.disk is None and args.disk_size is not None:
        raise HostlessError("--disk-size needs a folder; give --disk DIR too.")
    if args.disk is not None and args.disk_size is None:
        raise HostlessError("--disk needs a bound; give --disk-size too, such as 100GiB.")
    if args.memory > (free := available_memory()):
        raise HostlessError(
            f"--memory is {shown(args.memory)}, and only {shown(free)} is free on this machine; "
            "lower it, and keep the rest on disk with --disk."
        )
    return PoolOptions(
        memory=args.memory,
        disk=args.disk,
        disk_size=args.disk_size or 0,
        shutdown_timeout=args.shutdown_timeout,
    )
