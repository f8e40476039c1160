"""The host's whole job once the device runs: let peers in and out. No request passes here."""

import logging
import time
from contextlib import closing

import zmq

from ..nic.engine_fabrics import EngineFabrics
from ..nic.fabric_options import FabricOptions
from ..nic.handshake import HandshakeServer
from ..nic.listeners import Listeners
from .engine import Engine

log = logging.getLogger(__name__)

DRAIN_POLL_SECONDS = 0.02
LAST_READS_SECONDS = 2.0


def host(
    engine: Engine,
    handshakes: HandshakeServer,
    stop: int,
    shutdown_timeout: float,
    fabrics: EngineFabrics | None = None,
) -> None:
    """Lets frontends come and go, by default over shm alone. Returns once `stop` has become
    readable and the running requests have ended or `shutdown_timeout` has passed.
    """
    fabrics = fabrics or EngineFabrics(FabricOptions(fabric="shm"), handshakes.address.host)
    listeners = Listeners(
        fabrics,
        engine.memory,
        engine.info,
        engine.slot,
        engine.peering.holdings,
        engine.peering.sources,
    )
    with closing(listeners):

        def attend(watched: list[int], seconds: float | None) -> bool:
            poller = zmq.Poller()
            for source in (handshakes.socket, engine.device.fault, *listeners.watched(), *watched):
                poller.register(source, zmq.POLLIN)
            readable = dict(poller.poll(None if seconds is None else round(1000 * seconds)))
            if engine.device.fault in readable:
                raise engine.device.failure()
            listeners.handle(readable)
            if handshakes.socket in readable:
                handshakes.answer_one(listeners)
            return any(fd in readable for fd in watched)

        while not attend([stop], listeners.longest_wait()):
            pass
        engine.memory.drain()
        deadline = time.monotonic() + shutdown_timeout
        if shutdown_timeout:
            log.info(
                "Stopping: running requests get %g s, or until the next signal", shutdown_timeout
            )
        while not (drained := _drained(engine)) and time.monotonic() < deadline:
            attend([], DRAIN_POLL_SECONDS)
        # A frontend that polls can read nothing more once it is revoked or hung up on.
        deadline = time.monotonic() + LAST_READS_SECONDS
        while drained and not engine.memory.is_settled() and time.monotonic() < deadline:
            attend([], DRAIN_POLL_SECONDS)
        # Before the frontends are hung up on: the last events follow the status that counts them.
        engine.stop()


def _drained(engine: Engine) -> bool:
    status = engine.memory.read_status()
    return status is not None and bool(status.draining) and status.running + status.waiting == 0
