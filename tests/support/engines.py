"""An engine hosted by a thread of the test's process. Its device is a real process."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil

from hostless.gpu_runtime.engine import start_engine
from hostless.gpu_runtime.host import host
from hostless.gpu_runtime.options import EngineOptions
from hostless.nic.address import Address
from hostless.nic.handshake import HandshakeServer
from hostless.ringbuf.status import Load
from support.links import KEY, PATIENCE, Reply, connected
from support.processes import wait_until


class HostedEngine:
    def __init__(self, engine, address, device):
        self.info, self.address, self.device = engine.info, address, device
        self.kv_pool = engine.memory.kv_pool
        self._memory, self._read_status = engine.memory, engine.memory.read_status

    def status(self):
        """A page written after this call, so it counts all that has been received."""
        old = wait_until(self._read_status).heartbeat
        return wait_until(lambda: (new := self._read_status()) and new.heartbeat > old and new)

    def load(self):
        """Likewise, of an engine that has a role."""
        self.status()
        head = self._memory.pointer("HlDirectoryHead *", self._memory.directory)
        return wait_until(lambda: Load.from_head(head))

    def generate_together(self, *requests):
        """The device is frozen while they are sent, so none can end before the last arrives."""

        async def run():
            async with connected(self.address) as link:
                self.device.suspend()
                try:
                    wait_until(lambda: self.device.status() == psutil.STATUS_STOPPED)
                    replies = [Reply(link, each) for each in requests]
                finally:
                    self.device.resume()
                return [await reply for reply in replies]

        return asyncio.run(run())


@contextmanager
def hosted(model, build=None, *, threads=2, **options):
    """Takes the fields of EngineOptions. Leaving it raises if the device failed or wrote a word."""
    others = set(psutil.Process().children())
    with (
        closing(HandshakeServer(Address.parse("127.0.0.1:0"), KEY)) as handshakes,
        start_engine(
            EngineOptions(model=str(model), device="cpu", threads=threads, **options), KEY, build
        ) as engine,
    ):
        (device,) = set(psutil.Process().children()) - others
        with _hosting(engine, handshakes):
            yield HostedEngine(engine, handshakes.address, device)
        # The host notices words while the device runs, but a sanitizer may write only at its exit.
        words = engine.device.close()
        assert not words, words


@contextmanager
def _hosting(engine, handshakes):
    stop = os.eventfd(0, os.EFD_CLOEXEC)
    with ThreadPoolExecutor(1, "host") as thread:
        hosting = thread.submit(host, engine, handshakes, stop, 0)
        try:
            yield
        finally:
            os.eventfd_write(stop, 1)
            hosting.exception(PATIENCE)
            os.close(stop)
            hosting.result()
