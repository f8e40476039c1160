"""A link to an engine that a test can stall, cut and listen in on."""

import re
import socket
import threading
from contextlib import suppress

from hostless.nic.address import Address

# A frontend seeks the tcp fabric at the handshake's host, so the relay has an address of its own.
RELAY_HOST = "127.0.0.2"


def tcp_port_of(engine):
    return int(re.search(r"tcp on port (\d+)", engine.output())[1])


class Relay:
    """Passes on an engine's handshake and its tcp fabric. A frontend connects to `address`."""

    def __init__(self, engine):
        self._engine = Address.parse(engine.address)
        self._tcp_port = tcp_port_of(engine)
        self.address = str(Address(RELAY_HOST, self._engine.port))
        # These four concern the tcp fabric alone.
        self.sent = []  # by the frontend, on each connection
        self.byte_limit = None  # a frontend that sends more is hung up on
        self.stalls_before = None  # a test of the frontend's next bytes, which are then held back
        self.passes_hang_ups = True  # on to the engine
        self._flowing = threading.Event()
        self._listeners, self._sockets, self._threads = [], [], []

    def stall(self):
        """As if the cable were pulled: nothing passes, and nothing says so."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    @property
    def stalled(self):
        return not self._flowing.is_set()

    def drop(self):
        """Hangs up on both ends of every connection."""
        for each in list(self._sockets):
            _hang_up(each)

    def __enter__(self):
        self.resume()
        for port in (self._engine.port, self._tcp_port):
            self._listeners.append(socket.create_server((RELAY_HOST, port)))
            self._start(self._accept, self._listeners[-1], port)
        return self

    def __exit__(self, *_):
        for listener, accepting in zip(self._listeners, self._threads, strict=False):
            _hang_up(listener)
            accepting.join()
        self.drop()
        self.resume()
        for thread in self._threads:
            thread.join()
        for each in (*self._listeners, *self._sockets):
            each.close()

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _accept(self, listener, port):
        with suppress(OSError):
            while True:
                self._join(listener.accept()[0], port)

    def _join(self, frontend, port):
        try:
            engine = socket.create_connection((self._engine.host, port))
        except OSError:
            frontend.close()
            return
        for each in (frontend, engine):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.append(each)
        if port == self._tcp_port:
            self.sent.append(bytearray())
            self._start(self._pass_transfers_on, frontend, engine, self.sent[-1])
        else:
            self._start(self._pass_on, frontend, engine)
        self._start(self._pass_on, engine, frontend)

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while data := self._take(source):
                sink.sendall(data)
        _hang_up(sink)

    def _pass_transfers_on(self, frontend, engine, sent):
        with suppress(OSError):
            while data := self._take(frontend):
                sent += data
                if self.byte_limit is not None and len(sent) > self.byte_limit:
                    break
                if self.stalls_before and self.stalls_before(data):
                    self.stalls_before = None
                    self.stall()
                    self._flowing.wait()
                engine.sendall(data)
        _hang_up(frontend)
        if self.passes_hang_ups:
            _hang_up(engine)

    def _take(self, source):
        try:
            return source.recv(1 << 16)
        finally:
            self._flowing.wait()


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
