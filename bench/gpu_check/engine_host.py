"""The host process of a probe's engine. Unlike `hostless engine`, it tells the loop's figures."""

import logging
import os
import sys
import threading
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from ...errors import HostlessError
from ...gpu_runtime.cuda.loops import RunningLoop
from ...gpu_runtime.engine import Engine, start_engine
from ...gpu_runtime.host import host
from ...gpu_runtime.options import EngineOptions
from ...nic.address import LOOPBACK, Address
from ...nic.cluster_key import ClusterKey
from ...nic.handshake import HandshakeServer
from .engines import Reading, Ready
from .speed.shapes import random_model

LONGEST_READING_SECONDS = 0.001


def serve(probe: Connection, options: EngineOptions, config: dict[str, Any] | None) -> bool:
    """Until the probe sends False. Returns whether a GPU's loop then ended as it was told to."""
    key, stop = ClusterKey.load(), os.eventfd(0)
    model = random_model(config, options.quantization) if config else None
    with (
        closing(HandshakeServer(Address.parse(f"{LOOPBACK}:0"), key)) as handshakes,
        start_engine(options, key, model=model) as engine,
    ):
        loop = engine.device if isinstance(engine.device, RunningLoop) else None
        footprint = msgspec.structs.asdict(loop.footprint) if loop else {}
        probe.send(Ready(str(handshakes.address), engine.info.device, footprint))
        threading.Thread(target=_answer, args=(probe, engine, stop), daemon=True).start()
        host(engine, handshakes, stop, shutdown_timeout=0)
    return loop is not None and loop.has_stopped


def _answer(probe: Connection, engine: Engine, stop: int) -> None:
    with suppress(EOFError):
        while probe.recv():
            probe.send(_read(engine))
    os.eventfd_write(stop, 1)


def _read(engine: Engine) -> Reading:
    """The time is taken here, right beside the counter: a busy machine delays any process."""
    assert isinstance(engine.device, RunningLoop)
    while True:  # the probe bounds the wait
        seconds, status = time.monotonic(), engine.memory.read_status()
        figures = engine.device.figures()
        if status and time.monotonic() - seconds < LONGEST_READING_SECONDS:
            return Reading(seconds, status, figures)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    connection = Connection(int(sys.argv[1]))
    outcome: bool | str
    try:
        outcome = serve(connection, *connection.recv())
    except HostlessError as error:
        outcome = error.one_line()
    with suppress(BrokenPipeError):  # the probe may have hung up
        connection.send(outcome)
    sys.exit(isinstance(outcome, str))
