"""The fabrics that a node can offer."""

import logging
import socket

from ..errors import HostlessError
from ..ringbuf.slot_shape import SlotShape
from . import tcp, verbs
from .address import Address
from .fabric_options import FABRICS, FabricOptions
from .memlock import check_memlock
from .port_choice import PortChoice
from .rdma_ports import find_ports

log = logging.getLogger(__name__)


class EngineFabrics:
    """What an engine will offer. It is made first, so that a fault shows before the model loads."""

    def __init__(self, options: FabricOptions, host: str) -> None:
        """`host` is the numeric address at which the handshake listens."""
        self.options, self.host = options, host
        self.rdma_port: PortChoice | None = None
        # A port that is down now may come up, so having one is enough.
        self.has_verbs = options.allows("verbs") and (options.insists_on_rdma or bool(find_ports()))
        if self.has_verbs:
            try:
                self.rdma_port = verbs.check_port(options, host)
            except HostlessError as error:
                self._report(error)
        self.tcp_socket: socket.socket | None = None
        if options.allows("tcp"):
            self.tcp_socket = tcp.bind(Address(host, options.tcp_port))

    def check_memlock(self, shape: SlotShape, connections: int) -> None:
        if self.has_verbs:
            try:
                check_memlock(verbs.locked_bytes(shape, connections))
            except HostlessError as error:
                self._report(error)

    def close(self) -> None:
        if self.tcp_socket:
            self.tcp_socket.close()

    def __str__(self) -> str:
        labels = {fabric: fabric for fabric in FABRICS if self.options.allows(fabric)}
        if self.tcp_socket:
            labels["tcp"] = f"tcp on port {self.tcp_socket.getsockname()[1]}"
        if "verbs" in labels and not self.has_verbs:
            del labels["verbs"]
            return f"{', '.join(labels.values())}; no verbs, for there is no RDMA device"
        return ", ".join(labels.values())

    def _report(self, error: HostlessError) -> None:
        if self.options.insists_on_rdma:
            raise error
        log.warning("%s Until then, frontends on other machines may have to use tcp.", error)
