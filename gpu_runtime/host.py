"""The host's whole job once the device runs: let peers in and out. No request passes here."""

import logging
import time
from contextlib import closing

from ..nic.engine_fabrics import EngineFabrics
from ..nic.fabric_options import FabricOptions
from ..nic.handshake import HandshakeServer
from ..nic.listeners import Listeners
from ..nic.node_listeners import attend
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

        def take_turn(watched: list[int], seconds: float | None) -> bool:
            readable = attend(handshakes, listeners, [engine.device.fault, *watched], seconds)
            if engine.device.fault in readable:
                raise engine.device.failure()
            return bool(readable)

        while not take_turn([stop], listeners.longest_wait()):
            pass
        engine.memory.drain()
        deadline = time.monotonic() + shutdown_timeout
        if shutdown_timeout:
            log.info(
                "Stopping: running requests get %g s, or until the next signal", shutdown_timeout
            )
        while not (drained := _drained(engine)) and time.monotonic() < deadline:
            take_turn([], DRAIN_POLL_SECONDS)
        # A frontend that polls can read nothing more once it is revoked or hung up on.
        deadline = time.monotonic() + LAST_READS_SECONDS
        while drained and not engine.memory.is_settled() and time.monotonic() < deadline:
            take_turn([], DRAIN_POLL_SECONDS)
        # Before the frontends are hung up on: the last events follow the status that counts them.
        engine.stop()


def _drained(engine: Engine) -> bool:
    status = engine.memory.read_status()
    return status is not None and bool(status.draining) and status.running + status.waiting == 0
