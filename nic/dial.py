"""How a peer gets one connection to a node, over the best fabric that works."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..errors import HostlessError
from . import shm, tcp, verbs
from .address import Address
from .cluster_key import ClusterKey
from .connection import Connection
from .engine_info import EngineInfo
from .fabric import Attachment, FabricUnusable
from .fabric_options import FABRICS, FabricOptions
from .fingerprint import Fingerprint
from .handshake import RefusedError, greet, join, withdraw
from .hellos import Offers, Welcome
from .memlock import check_memlock
from .rdma_ports import find_ports

# A hello is lost if its engine dies before it answers.
GREETING_SECONDS = 10.0
# For each fabric. It covers a queue pair's retries, so that their failure is what gets reported.
JOINING_SECONDS = 20.0
WITHDRAWAL_SECONDS = 2.0

T = TypeVar("T")


@dataclass(frozen=True)
class Dialled:
    engine: EngineInfo
    connection: Connection
    passed_over: dict[str, str]  # better fabrics that both ends have, and why each did not work


async def dial(
    address: Address, key: ClusterKey, options: FabricOptions, expected: Fingerprint | None = None
) -> Dialled:
    """Raises TimeoutError if no engine answers within GREETING_SECONDS."""
    async with asyncio.timeout(GREETING_SECONDS):
        welcome = await greet(address, key, expected)
        resolved = await asyncio.to_thread(address.resolve)
    fabrics = await common_fabrics(address, options, welcome)
    connection, passed_over = await _SlotDialler(resolved, key, options, welcome).first_of(fabrics)
    return Dialled(welcome.engine, connection, passed_over)


async def common_fabrics(address: Address, options: FabricOptions, offers: Offers) -> list[str]:
    offered = [fabric for fabric in FABRICS if getattr(offers, fabric) is not None]
    common = [fabric for fabric in offered if options.allows(fabric)]
    if not common:
        raise RefusedError(
            f"The engine at {address} offers {' and '.join(offered)}, not {options.fabric}; "
            "its log says why, or else give both ends the same --fabric."
        )
    # Where verbs is all there is, trying it gives the better message.
    if "verbs" in common and len(common) > 1 and not await asyncio.to_thread(find_ports):
        common.remove("verbs")
    return common


class Dialler(ABC, Generic[T]):
    """Tries fabrics in turn, and withdraws what was granted on each that fails."""

    def __init__(self, address: Address, key: ClusterKey, options: FabricOptions) -> None:
        """The address is numeric."""
        self.address, self.key, self.options = address, key, options
        self.granted: list[int] = []  # the epochs of the present try

    async def first_of(self, fabrics: list[str]) -> tuple[T, dict[str, str]]:
        """Also returns the better fabrics that did not work, each with its cause."""
        passed_over: dict[str, str] = {}
        elsewhere: HostlessError | None = None
        for fabric in fabrics:
            try:
                return await self.connect(fabric), passed_over
            except shm.OnAnotherMachine as error:
                elsewhere = error
            except FabricUnusable as error:
                passed_over[fabric] = str(error)
                while self.granted:
                    await self.withdraw(self.granted[-1])
        raise FabricUnusable(" ".join(passed_over.values()) or str(elsewhere))

    @abstractmethod
    async def connect(self, fabric: str) -> T: ...

    @asynccontextmanager
    async def in_time(self, fabric: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(JOINING_SECONDS):
                yield
        except TimeoutError:
            raise FabricUnusable(
                f"The {fabric} fabric of {self.address} did not answer within "
                f"{JOINING_SECONDS:g} s; check that the engine's host process runs, and for tcp "
                "that the firewall passes its --tcp-port."
            ) from None

    async def join(self, request: verbs.VerbsJoin) -> verbs.VerbsGrant:
        grant = await join(self.address, self.key, request)
        if grant.epoch is not None:
            self.granted.append(grant.epoch)  # the queue pair may yet find no route
        return grant

    async def withdraw(self, epoch: int) -> None:
        """A farewell cannot cross a fabric that does not work, and slots are few."""
        self.granted.remove(epoch)
        with suppress(TimeoutError, HostlessError):
            async with asyncio.timeout(WITHDRAWAL_SECONDS):
                await withdraw(self.address, self.key, epoch)


class _SlotDialler(Dialler[Connection]):
    def __init__(
        self, address: Address, key: ClusterKey, options: FabricOptions, welcome: Welcome
    ) -> None:
        super().__init__(address, key, options)
        self._welcome = welcome

    async def connect(self, fabric: str) -> Connection:
        async with self.in_time(fabric):
            attachment = await self._attach(fabric)
            self.granted = [attachment.epoch]
            connection = Connection(fabric, attachment, self._welcome.slot)
            try:
                await connection.start()
            except BaseException:
                connection.close()
                raise
            return connection

    async def _attach(self, fabric: str) -> Attachment:
        offer = getattr(self._welcome, fabric)
        if fabric == "shm":
            return await shm.connect(offer)
        if fabric == "tcp":
            return await tcp.connect(offer, self.address)
        try:
            check_memlock(verbs.locked_bytes(self._welcome.slot, 1))
        except HostlessError as error:
            raise FabricUnusable(str(error)) from error
        local_address = local_address_towards(self.address)
        return await verbs.connect(offer, self.options, local_address, self.join)


def local_address_towards(peer: Address) -> str | None:
    """The address that this machine uses to reach a numeric one. No packet is sent."""
    family = socket.AF_INET6 if peer.is_ipv6 else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(peer)
        return str(route.getsockname()[0])
    return None
