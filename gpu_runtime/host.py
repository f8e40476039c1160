"""The host's whole job once the device runs: let frontends in and out. No request passes here."""

import logging
import time
from contextlib import closing

import zmq

from ..nic.handshake import HandshakeServer, Welcome
from ..nic.shm import ShmListener
from .engine import Engine

log = logging.getLogger(__name__)

DRAIN_POLL_MS = 20


def host(engine: Engine, handshakes: HandshakeServer, stop: int, shutdown_timeout: float) -> None:
    """Sleeps until a frontend comes or goes. Returns once `stop` has become readable and the
    running requests have ended or `shutdown_timeout` has passed.
    """
    with closing(ShmListener(engine.memory)) as fabric:
        welcome = Welcome(engine=engine.info, slot=engine.slot, shm=fabric.offer)

        def attend(watched: list[int], timeout_ms: int | None) -> bool:
            poller = zmq.Poller()
            for source in (handshakes.socket, engine.device.fault, *fabric.watched(), *watched):
                poller.register(source, zmq.POLLIN)
            readable = dict(poller.poll(timeout_ms))
            if engine.device.fault in readable:
                raise engine.device.failure()
            fabric.handle(readable)
            if handshakes.socket in readable:
                handshakes.answer_one(welcome)
            return any(fd in readable for fd in watched)

        while not attend([stop], None):
            pass
        engine.memory.drain()
        deadline = time.monotonic() + shutdown_timeout
        if shutdown_timeout:
            log.info(
                "Stopping: running requests get %g s, or until the next signal", shutdown_timeout
            )
        while not _drained(engine) and time.monotonic() < deadline:
            attend([], DRAIN_POLL_MS)
        # Before the frontends are hung up on: the last events follow the status that counts them.
        engine.stop()


def _drained(engine: Engine) -> bool:
    status = engine.memory.read_status()
    return status is not None and bool(status.draining) and status.running + status.waiting == 0
