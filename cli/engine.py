"""Load a model and run its device, for frontends to connect to."""

import argparse
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NoReturn

from ..errors import HostlessError
from ..gpu_runtime.options import MOST_FRONTENDS, ROLES, EngineOptions
from . import arguments, signals, streams
from .engine_flags import add_engine_flags, engine_options
from .etcd_flags import add_etcd_flags, registrar
from .fabric_flags import add_fabric_flags, fabric_options
from .stop import Stop

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_engine_flags(parser)
    parser.add_argument(
        "--listen",
        type=arguments.address,
        required=True,
        metavar="HOST:PORT",
        help="where frontends find this engine",
    )
    parser.add_argument(
        "--max-frontends",
        type=arguments.count(1, MOST_FRONTENDS),
        default=EngineOptions.max_frontends,
        metavar="N",
        help="connected at once; each of a frontend's workers is one (default: %(default)s)",
    )
    add = parser.add_argument_group("KV fabric").add_argument
    add(
        "--role",
        choices=ROLES,
        default="both",
        help="which part of a request frontends give this engine (default: %(default)s)",
    )
    add(
        "--pull-timeout",
        type=arguments.seconds(0.01),
        default=EngineOptions.pull_timeout,
        metavar="SECONDS",
        help="without a new block from another node, after which the rest is computed here "
        "(default: %(default)g)",
    )
    add_etcd_flags(parser, registers=True)
    add_fabric_flags(parser, listens=True)
    arguments.add_common_flags(parser)
    # frontends/local_engine.py is its only user.
    parser.add_argument("--tether", type=int, action=_Tether, help=argparse.SUPPRESS)


class _Tether(argparse.Action):
    """A bad flag that follows it is reported there, like any other failure to start."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, tether: Any, *_: Any
    ) -> None:
        def report(message: str) -> NoReturn:
            line = HostlessError(message.removeprefix("argument ")).one_line()
            os.write(tether, f"error {line}.\n".encode())
            parser.exit(2)

        args.tether = tether
        parser.error = report  # type: ignore[method-assign]


def run(args: argparse.Namespace) -> int:
    if len(args.served_model_name) > 1:
        raise HostlessError(
            "An engine takes one --served-model-name; give several to `hostless frontend`."
        )
    if args.tether is None:
        _host(args, signals.as_pipe(), lambda at: streams.announce(f"Engine ready at {at}"))
        return 0

    tether = socket.socket(fileno=os.dup(args.tether))
    try:
        _host(args, args.tether, lambda at: tether.sendall(f"ready {at}\n".encode()))
    except HostlessError as error:
        tether.sendall(f"error {error.one_line()}\n".encode())
        return 1
    return 0


def _host(args: argparse.Namespace, stop_requests: int, on_ready: Callable[[str], None]) -> None:
    stop = Stop(stop_requests)
    # The host does no linear algebra, so numpy need not start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tqdm import tqdm

    from ..gpu_runtime.engine import start_engine
    from ..gpu_runtime.host import host
    from ..nic.cluster_key import ClusterKey
    from ..nic.engine_fabrics import EngineFabrics
    from ..nic.handshake import HandshakeServer

    # Its own lock is a named semaphore, which can bring a tracking process and outlive a crash.
    tqdm.set_lock(threading.RLock())
    key = ClusterKey.load()
    options = engine_options(args)
    if args.tether is not None:
        options = replace(options, role=None)
    with (
        registrar(args, "engine", key, stop.wanted) as register,
        closing(HandshakeServer(args.listen, key)) as handshakes,
        closing(EngineFabrics(fabric_options(args), handshakes.address.host)) as fabrics,
        start_engine(options, key, fabrics=fabrics) as engine,
    ):
        fabrics.check_memlock(engine.slot, len(engine.memory.slots))
        if args.tether is None:
            log.info("Fabrics: %s", fabrics)
        stop.serving = True
        register(handshakes.address)
        on_ready(str(handshakes.address))
        host(engine, handshakes, stop.wanted, args.shutdown_timeout, fabrics)
