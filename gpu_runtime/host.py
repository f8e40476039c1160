"""The host's whole job once the device runs: let peers in and out. No request passes here."""

import logging
import time
from contextlib import closing
from functools import partial

from ..errors import HostlessError
from ..nic.engine_fabrics import EngineFabrics
from ..nic.fabric_options import FabricOptions
from ..nic.handshake import HandshakeServer
from ..nic.hellos import Remaining
from ..nic.listeners import Listeners
from ..nic.node_listeners import attend
from .engine import Engine

log = logging.getLogger(__name__)

DRAIN_POLL_SECONDS = 0.02
LAST_READS_SECONDS = 2.0
STATUS_ATTEMPTS = 100


def host(
    engine: Engine,
    handshakes: HandshakeServer,
    stop: int,
    shutdown_timeout: float,
    fabrics: EngineFabrics | None = None,
) -> None:
    """Lets frontends come and go, by default over shm alone. Returns once a peer has asked it to
    drain, or `stop` has become readable, and its requests have ended or moved. After `stop` they
    get `shutdown_timeout`.
    """
    fabrics = fabrics or EngineFabrics(FabricOptions(fabric="shm"), handshakes.address.host)
    listeners = Listeners(
        fabrics,
        engine.memory,
        engine.info,
        engine.slot,
        engine.peering.holdings,
        engine.peering.sources,
        partial(_remaining, engine),
    )
    with closing(listeners):

        def take_turn(watched: list[int], seconds: float | None) -> bool:
            readable = attend(handshakes, listeners, [engine.device.fault, *watched], seconds)
            if engine.device.fault in readable:
                raise engine.device.failure()
            return bool(readable)

        stopping = False
        while not (stopping or listeners.drain_wanted):
            stopping = take_turn([stop], listeners.longest_wait())
        engine.memory.drain()
        if not stopping:
            log.info("Draining: requests move to other engines, or else finish here")
        while not (stopping or _drained(engine)):
            stopping = take_turn([stop], DRAIN_POLL_SECONDS)
        deadline = time.monotonic() + shutdown_timeout
        if stopping and shutdown_timeout:
            log.info(
                "Stopping: running requests get %g s, or until the next signal", shutdown_timeout
            )
        while not (drained := not stopping or _drained(engine)) and time.monotonic() < deadline:
            take_turn([], DRAIN_POLL_SECONDS)
        # A frontend that polls can read nothing more once it is revoked or hung up on.
        deadline = time.monotonic() + LAST_READS_SECONDS
        while drained and not engine.memory.is_settled() and time.monotonic() < deadline:
            take_turn([], DRAIN_POLL_SECONDS)
        # Before the frontends are hung up on: the last events follow the status that counts them.
        engine.stop()


def _remaining(engine: Engine) -> Remaining:
    for _ in range(STATUS_ATTEMPTS):
        if status := engine.memory.read_status():
            return Remaining(status.running, status.waiting)
        time.sleep(DRAIN_POLL_SECONDS)  # the device is writing the page
    raise HostlessError("its status page stays half-written; send it SIGTERM")


def _drained(engine: Engine) -> bool:
    status = engine.memory.read_status()
    return status is not None and bool(status.draining) and status.running + status.waiting == 0
