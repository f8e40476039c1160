"""A mover's link to whichever node is at one address. It outlives any one connection."""

import asyncio
import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from zmq import ZMQError

from ..errors import HostlessError
from ..nic.address import Address
from ..nic.back_off import BackOff
from ..nic.cluster_key import ClusterKey
from ..nic.dial import GREETING_SECONDS
from ..nic.fabric import GpuRange
from ..nic.fabric_options import FabricOptions
from ..nic.kv_offer import KvOffer
from ..nic.reading import Reading, confirm, dial_reader
from ..nic.threads import finish_in_thread
from .mover import Mover

log = logging.getLogger(__name__)

FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 30.0
# Between checks of a connection that would not say if it were gone, or that has a better fabric.
CHECK_SECONDS = 30.0
FORGET_SECONDS = 600.0
MOST_DIALS = 32  # at once, over all links
MOST_CAUSES = 16  # that one link remembers having logged


@dataclass
class Destination:
    """The node that pulls, as all of its links share it."""

    mover: Mover
    key: ClusterKey
    options: FabricOptions
    offer: KvOffer
    into: GpuRange | None
    connected: dict[int, "SourceLink"] = field(default_factory=dict)  # by node
    dials: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_DIALS))


class SourceLink:
    def __init__(self, address: Address, node: int, destination: Destination) -> None:
        self._address, self._destination = address, destination
        self._introduced_as = node
        self._introduced_at = time.monotonic()
        self._back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        self._news = asyncio.Event()
        self._loss: str | None = None
        self._logged: set[str] = set()  # since the last new node
        self._last_node: int | None = None

    def introduce(self, node: int) -> None:
        self._introduced_at = time.monotonic()
        if node != self._introduced_as:
            self._introduced_as = node
            self._back_off.reset()
            self._news.set()

    def lose(self, cause: str) -> None:
        self._loss = cause
        self._news.set()

    async def keep(self) -> None:
        """Returns once nobody speaks of the peer and it does not answer."""
        while True:
            self._news.clear()
            reading = await self._dial(self._destination.options)
            while reading:
                with closing(reading):
                    reading = await self._use(reading)
            if self._is_forgotten():
                log.info("Forgetting the node at %s", self._address)
                return
            await self._pause()

    async def _dial(self, options: FabricOptions) -> Reading | None:
        ours = self._destination
        if ours.connected.get(self._introduced_as, self) is not self:
            return None  # frontends know it by two addresses
        try:
            async with ours.dials:
                return await dial_reader(
                    self._address,
                    ours.key,
                    options,
                    ours.offer.fingerprint,
                    blocks=True,
                    into=ours.into,
                    pinned_bytes=ours.offer.blocks * ours.offer.block_bytes,
                )
        except TimeoutError:
            self._warn("it does not answer; this node must reach it as its frontends name it.")
        except HostlessError as error:
            if options is ours.options:  # else a worse fabric serves, and the cause is logged
                self._warn(error.one_line())
        return None

    async def _use(self, reading: Reading) -> Reading | None:
        """Lends it to the mover for as long as it works. Returns a better one, if it finds one."""
        ours, node = self._destination, reading.offer.node
        if node == ours.offer.node:
            self._warn("that address leads back here; name nodes by addresses that all can reach.")
            return None
        if node in ours.connected:
            return None
        since = time.monotonic()
        ours.connected[node] = self
        try:
            if reading.fabric == "verbs":
                await finish_in_thread(ours.mover.prepare_to_pin)
            ports = reading.take_ports()
            await finish_in_thread(
                lambda: ours.mover.add_source(node, reading.offer.layout(), ports)
            )
            self._loss = None  # until now the mover did not list it
            self._announce(reading)
            return await self._watch(reading)
        finally:
            await finish_in_thread(lambda: ours.mover.remove_source(node))
            del ours.connected[node]
            # One that keeps failing at once is dialled no more often than one that is down.
            if time.monotonic() - since > LONGEST_BACK_OFF_SECONDS:
                self._back_off.reset()

    async def _watch(self, reading: Reading) -> Reading | None:
        loop = asyncio.get_running_loop()

        def on_hang_up(fd: int) -> None:
            loop.remove_reader(fd)
            self.lose("it hung up.")

        if reading.hang_up is not None:
            loop.add_reader(reading.hang_up, on_hang_up, reading.hang_up)
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(CHECK_SECONDS):
                        await self._news.wait()
                self._news.clear()
                if not self._loss:
                    await self._check(reading)
                if self._loss:
                    self._warn(self._loss)
                    return None
                if better := await self._better_than(reading):
                    return better
        finally:
            if reading.hang_up is not None:
                loop.remove_reader(reading.hang_up)

    async def _check(self, reading: Reading) -> None:
        """An introduction may be out of date, so only the node's own word ends a connection."""
        if reading.hang_up is not None and self._introduced_as == reading.offer.node:
            return
        try:
            async with self._destination.dials, asyncio.timeout(GREETING_SECONDS):
                if not await confirm(self._address, self._destination.key, reading):
                    self.lose("it has restarted, or dropped the connection.")
        except (TimeoutError, OSError, ZMQError):
            # A host that is only stopped still serves, by shm and verbs.
            if self._is_forgotten():
                self.lose("it does not answer.")
        except HostlessError as error:
            self.lose(error.one_line())

    async def _better_than(self, reading: Reading) -> Reading | None:
        """So that one failure does not leave the mover on a slower fabric for good."""
        for fabric in reading.passed_over:
            if better := await self._dial(replace(self._destination.options, fabric=fabric)):
                return better
        return None

    async def _pause(self) -> None:
        """The peer's restart cuts it short."""
        waits = asyncio.create_task(self._back_off.pause()), asyncio.create_task(self._news.wait())
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    def _is_forgotten(self) -> bool:
        return time.monotonic() - self._introduced_at > FORGET_SECONDS

    def _announce(self, reading: Reading) -> None:
        if reading.offer.node != self._last_node:
            self._last_node, self._logged = reading.offer.node, set()
        for fabric, cause in reading.passed_over.items():
            self._log(logging.WARNING, f"Not pulling from {self._address} by {fabric}: {cause}")
        self._log(logging.INFO, f"Can pull KV blocks from {self._address} by {reading.description}")

    def _warn(self, cause: str) -> None:
        self._log(logging.WARNING, f"Cannot pull KV blocks from {self._address}: {cause}")

    def _log(self, level: int, text: str) -> None:
        if text not in self._logged and len(self._logged) < MOST_CAUSES:
            self._logged.add(text)
            log.log(level, "%s", text)
