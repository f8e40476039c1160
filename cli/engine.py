"""Load a model and run its device, for frontends to connect to."""

import argparse
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing

from ..errors import HostlessError
from . import arguments

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_engine_flags(parser)
    parser.add_argument(
        "--listen",
        type=arguments.address,
        required=True,
        metavar="HOST:PORT",
        help="where frontends find this engine",
    )
    arguments.add_common_flags(parser)
    # frontends/local_engine.py is its only user.
    parser.add_argument("--tether", type=int, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    # Nothing needs undoing while the model loads, and a download's threads would delay an exit.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if args.tether is None:
        _host(args, lambda address: print(f"Engine ready at {address}", flush=True))
        return 0

    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # a progress bar, from a background group
    tether = socket.socket(fileno=args.tether)
    threading.Thread(target=_exit_when_closed, args=[tether], daemon=True).start()
    try:
        _host(args, lambda address: tether.sendall(f"ready {address}\n".encode()))
    except HostlessError as error:
        tether.sendall(f"error {error.one_line()}\n".encode())
        return 1
    return 0


def _host(args: argparse.Namespace, on_ready: Callable[[str], None]) -> None:
    # The host does no linear algebra, so numpy need not start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ..gpu_runtime.engine import start_engine
    from ..gpu_runtime.host import host
    from ..nic.cluster_key import ClusterKey
    from ..nic.handshake import HandshakeServer

    key = ClusterKey.load()
    with (
        closing(HandshakeServer(args.listen, key)) as handshakes,
        start_engine(arguments.engine_options(args), key) as engine,
    ):
        stop = _readable_on_signal()
        on_ready(str(handshakes.address))
        host(engine, handshakes, stop, args.shutdown_timeout)


def _readable_on_signal() -> int:
    """A second signal ends the process at once, and the device with it."""
    stop, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(notify)

    def on_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        signal.signal(number, on_signal)
    return stop


def _exit_when_closed(tether: socket.socket) -> None:
    try:
        tether.recv(1)
    finally:
        os._exit(1)
