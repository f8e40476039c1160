"""A reader's end: a connection that can only read, and takes no slot."""

import asyncio
import select
from contextlib import ExitStack
from dataclasses import dataclass, field

from zmq import ZMQError

from .._native import lib
from . import shm, tcp
from .address import Address
from .cluster_key import ClusterKey
from .dial import GREETING_SECONDS, Dialler, common_fabrics
from .fabric import Attachment, FabricUnusable, GpuRange, SlotsTaken
from .fabric_options import FABRICS, FabricOptions
from .fingerprint import Fingerprint
from .handshake import ask_node
from .hellos import Confirmed, ReaderWelcome
from .kv_offer import KvOffer
from .reader_ports import Port, PortJoiner, close_ports
from .readers import MOST_READERS, region_count


@dataclass(eq=False)
class Reading:
    offer: KvOffer
    fabric: str
    description: str
    ports: list[Port]  # one, but for a mover on verbs
    epochs: list[int]
    hang_up: int | None = None  # readable once the node is gone; on verbs a READ fails instead
    passed_over: dict[str, str] = field(default_factory=dict)  # as in `Dialled`
    resources: ExitStack = field(default_factory=ExitStack)

    def take_ports(self) -> list[Port]:
        """The taker closes them, and does so before this is closed."""
        ports, self.ports = self.ports, []
        return ports

    def close(self) -> None:
        close_ports(self.take_ports())
        self.resources.close()


async def dial_reader(
    address: Address,
    key: ClusterKey,
    options: FabricOptions,
    expected: Fingerprint | None,
    *,
    blocks: bool,
    into: GpuRange | None = None,
    pinned_bytes: int = 0,
) -> Reading:
    """With `blocks` it is a mover's, which reads them `into` GPU memory or else into so many
    `pinned_bytes` of the host's. Raises TimeoutError if nobody answers within GREETING_SECONDS.
    """
    reader = "mover" if blocks else "watcher"
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            welcome = await ask_node(address, key, ReaderWelcome, read=reader, expected=expected)
            resolved = await asyncio.to_thread(address.resolve)
        _check_reach(address, options, welcome, into)
        fabrics = ["verbs"] if into else await common_fabrics(address, options, welcome)
        dialler = _ReaderDialler(resolved, key, options, welcome, blocks, into, pinned_bytes)
        reading, passed_over = await dialler.first_of(fabrics)
    except SlotsTaken:
        raise FabricUnusable(
            f"The node at {address} has {MOST_READERS:,} readers already; use fewer nodes, or "
            "fewer RDMA ports with --rdma-device."
        ) from None
    except TimeoutError:
        raise
    except (OSError, ZMQError) as error:
        raise FabricUnusable(
            f"Cannot read from the node at {address} ({error.strerror}); "
            "check `ulimit -n` and `ulimit -v`."
        ) from error
    reading.passed_over = passed_over
    return reading


async def confirm(address: Address, key: ClusterKey, reading: Reading) -> bool:
    """Whether the node there still has this reader. The caller sets the time limit."""
    return (await ask_node(address, key, Confirmed, confirm=reading.epochs)).connected


def _check_reach(
    address: Address, options: FabricOptions, welcome: ReaderWelcome, into: GpuRange | None
) -> None:
    if not any(getattr(welcome, fabric) for fabric in FABRICS):
        raise FabricUnusable(
            f"No fabric reaches the KV blocks of the node at {address}; its log says why."
        )
    if into and not (welcome.verbs and options.allows("verbs")):
        raise FabricUnusable(
            f"Only verbs can copy KV blocks into GPU memory, and it does not join this engine to "
            f"{address}; give both an RDMA port, and --fabric auto or verbs."
        )


class _ReaderDialler(Dialler[Reading]):
    def __init__(
        self,
        address: Address,
        key: ClusterKey,
        options: FabricOptions,
        welcome: ReaderWelcome,
        blocks: bool,
        into: GpuRange | None,
        pinned_bytes: int,
    ) -> None:
        super().__init__(address, key, options)
        self._welcome, self._blocks = welcome, blocks
        self._joiner = PortJoiner(self, into, pinned_bytes)

    async def connect(self, fabric: str) -> Reading:
        offer = getattr(self._welcome, fabric)
        if fabric == "verbs":
            ports, description = await self._joiner.join(offer, every_port=self._blocks)
            return Reading(self._welcome.kv, fabric, description, ports, list(self.granted))
        async with self.in_time(fabric):
            if fabric == "shm":
                attachment = await shm.connect(offer, region_count(self._blocks))
            else:
                attachment = await tcp.connect(offer, self.address, reader=True)
        try:
            hang_up = _hang_up_of(attachment)
        except OSError:
            lib.hl_endpoint_close(attachment.endpoint)
            attachment.resources.close()
            raise
        return Reading(
            self._welcome.kv,
            fabric,
            attachment.description,
            [(attachment.endpoint, None)],
            [attachment.epoch],
            hang_up,
            resources=attachment.resources,
        )


def _hang_up_of(attachment: Attachment) -> int | None:
    if attachment.socket is None:
        return attachment.hang_up
    # The socket itself is readable with every reply.
    watch = attachment.resources.enter_context(select.epoll())
    watch.register(attachment.socket, select.EPOLLRDHUP)
    return watch.fileno()
