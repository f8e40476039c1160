"""The host's end of all fabrics, as far as an engine and a pool are alike."""

from collections.abc import Container, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
import zmq

from ..errors import HostlessError
from .engine_fabrics import EngineFabrics
from .fabric import FabricUnusable, FileLender, Lender, SocketListener
from .fingerprint import Fingerprint
from .handshake import HandshakeServer, Reply
from .hellos import Confirmed, Hello, Offers, Reader, ReaderWelcome, Refusal, Unready, Withdrawn
from .holdings import Holdings
from .later import Later
from .loans import SWEEP_SECONDS
from .readers import ReaderLender, Readers
from .shm import ShmListener
from .tcp import TcpListener
from .verbs import VerbsGrant, VerbsJoin
from .verbs_listener import VerbsListener

JOINING_THREADS = 4


class NodeListeners:
    """Lets readers in. It is the handshake's `Desk`, once a subclass answers the other hellos."""

    def __init__(self, fabrics: EngineFabrics) -> None:
        options = fabrics.options
        self.readers = Readers()
        self._later = Later()
        self._joining = ThreadPoolExecutor(JOINING_THREADS, "hostless-join")
        self._shm = ShmListener() if options.allows("shm") else None
        self._tcp = TcpListener(fabrics.tcp_socket) if fabrics.tcp_socket else None
        self._verbs = (
            VerbsListener(options, fabrics.host, fabrics.rdma_port) if fabrics.has_verbs else None
        )
        self._sockets: list[SocketListener] = [
            each for each in (self._later, self._shm, self._tcp) if each
        ]
        self._listening = set(self.watched())
        watchers, movers = ReaderLender(self.readers, False), ReaderLender(self.readers, True)
        self._for_watchers = self._open_to(watchers, watchers)
        self._for_movers = self._open_to(movers, movers)

    @property
    def fingerprint(self) -> Fingerprint | None:
        return self.readers.shown.offer.fingerprint if self.readers.shown else None

    @property
    def node(self) -> int | None:
        return self.readers.shown.offer.node if self.readers.shown else None

    def show(self, holdings: Holdings) -> None:
        """Once, from any thread. After it, nothing can map the files for writing."""
        self.readers.show(holdings)

    def longest_wait(self) -> float | None:
        """Until the next `handle`, if nothing becomes readable. Ask it before `watched`."""
        # A listening socket is left out while the process is short of descriptors.
        resting = not self._listening.issubset(self.watched())
        return SWEEP_SECONDS if self.readers.needs_sweeps or resting else None

    def watched(self) -> list[int]:
        return [fd for listener in self._sockets for fd in listener.watched()]

    def handle(self, readable: Container[int]) -> None:
        self.readers.sweep()
        for listener in self._sockets:
            listener.handle(readable)

    def answer(self, hello: Hello, reply: Reply) -> None:
        if hello.join:
            self._admit(hello.join, reply)
        elif hello.withdraw is not None:
            self.withdraw(hello.withdraw)
            reply(Withdrawn())
        elif hello.read:
            reply(self._welcome_reader(hello.read))
        elif hello.confirm is not None:
            reply(Confirmed(self.readers.has_all(hello.confirm)))
        else:
            self._answer_frontend(hello, reply)

    def withdraw(self, epoch: int) -> None:
        self.readers.revoke(epoch)

    def close(self) -> None:
        self._joining.shutdown(cancel_futures=True)
        self.readers.close()
        for listener in self._sockets:
            listener.close()

    def _answer_frontend(self, hello: Hello, reply: Reply) -> None:
        raise NotImplementedError

    def _open_to(self, lender: Lender, files: FileLender | None) -> Offers:
        return Offers(
            shm=self._shm.open_to(files) if self._shm and files else None,
            verbs=self._verbs.open_to(lender) if self._verbs else None,
            tcp=self._tcp.open_to(lender) if self._tcp else None,
        )

    def _welcome_reader(self, reader: Reader) -> ReaderWelcome | Unready:
        shown = self.readers.shown
        if shown is None:
            return Unready()
        offers = self._for_watchers if reader == "watcher" else self._for_movers
        if reader == "mover" and not shown.has_blocks:
            offers = Offers()
        elif reader == "mover" and shown.gpu_range:
            offers = Offers(verbs=offers.verbs)
        return ReaderWelcome(kv=shown.offer, **msgspec.structs.asdict(offers))

    def _admit(self, join: VerbsJoin, reply: Reply) -> None:
        if self._verbs is None:
            raise FabricUnusable("It does not offer verbs.")
        for_readers = (self._for_watchers.verbs, self._for_movers.verbs)
        if not any(offer and offer.ticket == join.ticket for offer in for_readers):
            reply(self._verbs.admit(join))
        elif join.beacon is None:
            raise FabricUnusable("A reader must show a beacon.")
        elif self._later.is_full:
            raise FabricUnusable("Too many readers are joining it at once.")
        else:  # pinning a large pool takes seconds
            joining = self._joining.submit(self._verbs.admit, join)
            self._later.when_done(joining, lambda done: reply(_outcome(done)))


def attend(
    handshakes: HandshakeServer,
    listeners: NodeListeners,
    watched: Sequence[int],
    seconds: float | None,
) -> set[int]:
    """One turn of a host's loop. Returns those of `watched` that are readable."""
    poller = zmq.Poller()
    for source in (handshakes.socket, *listeners.watched(), *watched):
        poller.register(source, zmq.POLLIN)
    readable = dict(poller.poll(None if seconds is None else round(1000 * seconds)))
    listeners.handle(readable)
    if handshakes.socket in readable:
        handshakes.answer_one(listeners)
    return {fd for fd in watched if fd in readable}


def _outcome(joining: Future[VerbsGrant]) -> VerbsGrant | Refusal:
    try:
        return joining.result()
    except HostlessError as error:
        return Refusal(str(error))
