"""Who gets a slot over `tcp`, and what strangers can cost the host."""

import asyncio
import hmac
import os
import resource
import select
import socket
import struct
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest
from msgspec.structs import replace

from hostless._native import ffi, lib
from hostless.errors import HostlessError
from hostless.nic import strangers, tcp
from hostless.nic.address import LOOPBACK, Address
from hostless.nic.fabric import FabricUnusable, Lease, SlotsTaken
from hostless.nic.loans import Loans
from support.processes import PATIENCE, wait_until

ENGINE = Address(LOOPBACK, 0)


class OneSlot:
    def __init__(self):
        self.doorbell = os.eventfd(0, os.EFD_NONBLOCK)
        self.memory = ffi.new("uint8_t[]", 8)
        self.epoch, self.free = 40, True

    def lease(self, *, polled):
        assert not polled
        if not self.free:
            return None
        self.epoch, self.free = self.epoch + 1, False
        return Lease(0, self.epoch, None, -1, ffi.new("HlRegion[]", [(self.memory, 8, 1)]))

    def give_back(self, lease):
        self.free = True

    def is_closed(self, lease):
        return False


class Host:
    """A listener whose loop the test turns by hand."""

    def __init__(self, stack, address):
        self.stack, self.slots = stack, OneSlot()
        stack.callback(os.close, self.slots.doorbell)
        self.loans = stack.enter_context(closing(Loans(self.slots)))
        listening = stack.enter_context(tcp.bind(address))
        self.listener = stack.enter_context(closing(tcp.TcpListener(listening)))
        self.offer = self.listener.open_to(self.loans)

    def turn(self, timeout=PATIENCE):
        readable = select.select(self.listener.watched(), [], [], timeout)[0]
        self.listener.handle(readable)
        return readable

    def connect(self, offer=None, engine=ENGINE):
        async def run():
            joining = asyncio.create_task(tcp.connect(offer or self.offer, engine))
            async with asyncio.timeout(PATIENCE):
                while not joining.done():
                    self.turn(0)
                    await asyncio.sleep(0.001)
            return joining.result()

        attachment = asyncio.run(run())
        self.stack.callback(lib.hl_endpoint_close, attachment.endpoint)
        return attachment

    def dial(self):
        address = (LOOPBACK, self.offer.port)
        return self.stack.enter_context(socket.create_connection(address, PATIENCE))

    def challenged(self):
        peer = self.dial()
        self.turn()
        return peer, peer.recv(32)


@contextmanager
def hosting(address=ENGINE):
    with ExitStack() as stack:
        yield Host(stack, address)


@pytest.fixture
def host():
    with hosting() as running:
        yield running


def proof(offer, role, *signed):
    """From docs/wire-protocol.md."""
    return hmac.digest(offer.secret, b"".join([b"hostless tcp ", role, *signed]), "sha256")


def answer(offer, challenge, nonce=b"n" * 32):
    return nonce + proof(offer, b"frontend", challenge, nonce)


def test_an_authenticated_peer_writes_to_its_slot_and_wakes_the_device(host):
    attachment = host.connect()
    assert attachment.epoch == 41
    assert attachment.description == f"tcp to 127.0.0.1:{host.offer.port}"
    local = ffi.new("uint8_t[]", b"hostless")
    region = lib.hl_endpoint_register(attachment.endpoint, local, 8)
    write = ffi.new("HlTransfer *", (lib.HL_WRITE, region, 0, lib.HL_REGION_SLOT, 0, 8))
    batch = lib.hl_endpoint_post(attachment.endpoint, write, 1)
    assert lib.hl_endpoint_complete(attachment.endpoint, batch, int(1000 * PATIENCE)) == batch
    assert bytes(host.slots.memory) == b"hostless"
    assert os.eventfd_read(host.slots.doorbell) == 1


def test_a_peer_may_send_its_answer_a_byte_at_a_time_and_then_speak_frames(host):
    host.slots.memory[0:8] = b"hostless"
    peer, challenge = host.challenged()
    for byte in answer(host.offer, challenge):
        peer.send(bytes([byte]))
        host.turn()
    grant = struct.pack("<QQ", 1, 41)
    assert peer.recv(48) == grant + proof(host.offer, b"engine", challenge, b"n" * 32, grant)
    peer.send(struct.pack("<IIQQ", 1, 0, 4, 4) + struct.pack("<IIQQ", 2, 0, 8, 1))
    with peer.makefile("rb") as replies:
        assert replies.read() == struct.pack("<iI4siI", 0, 0, b"less", -1, 1)


def test_a_wrong_secret_gets_no_slot(host):
    with pytest.raises(FabricUnusable, match="failed authentication"):
        host.connect(replace(host.offer, secret=bytes(32)))
    assert host.slots.epoch == 40


def test_a_recorded_answer_gets_no_slot(host):
    _, recorded_challenge = host.challenged()
    peer, _ = host.challenged()
    peer.send(answer(host.offer, recorded_challenge))
    host.turn()
    assert peer.recv(48) == b""
    assert host.slots.epoch == 40


def test_a_frontend_refuses_a_recorded_grant_and_never_sends_the_secret():
    secret, challenge, grant, heard = b"s" * 32, b"c" * 32, struct.pack("<QQ", 1, 7), []

    async def repeat_the_first_grant(reader, writer):
        writer.write(challenge)
        heard.append(await reader.readexactly(64))
        offer = tcp.TcpOffer(port=0, secret=secret)
        writer.write(grant + proof(offer, b"engine", challenge, heard[0][:32], grant))
        writer.close()

    async def run():
        async with await asyncio.start_server(repeat_the_first_grant, LOOPBACK) as server:
            offer = tcp.TcpOffer(port=server.sockets[0].getsockname()[1], secret=secret)
            lib.hl_endpoint_close((await tcp.connect(offer, ENGINE)).endpoint)
            with pytest.raises(FabricUnusable, match="failed authentication"):
                await tcp.connect(offer, ENGINE)

    asyncio.run(run())
    assert secret not in b"".join(heard)


def test_the_only_slot_is_free_again_once_its_peer_has_left(host):
    peer, challenge = host.challenged()
    peer.send(answer(host.offer, challenge))
    host.turn()
    with pytest.raises(SlotsTaken):
        host.connect()
    peer.close()
    wait_until(lambda: host.loans.sweep() or host.slots.free)
    assert host.connect().epoch == 42


def test_a_closed_port_is_explained():
    with socket.socket() as deaf:
        deaf.bind(ENGINE)
        offer = tcp.TcpOffer(port=deaf.getsockname()[1], secret=bytes(32))
        with pytest.raises(FabricUnusable, match=r"Connection refused.*--tcp-port.*firewall"):
            asyncio.run(tcp.connect(offer, ENGINE))


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_cancelled_attempt_leaks_no_descriptor(host, loop):
    async def cancel_after(turns):
        joining = asyncio.create_task(tcp.connect(host.offer, ENGINE))
        for _ in range(turns):
            await asyncio.sleep(0)
        joining.cancel()
        with pytest.raises(asyncio.CancelledError) as kept:
            await joining
        return kept  # with its frames, so that no garbage collection closes the socket

    async def run():
        before = psutil.Process().num_fds()
        kept = [await cancel_after(turns) for turns in range(8)]
        await asyncio.sleep(0.01)
        assert psutil.Process().num_fds() == before, kept

    pytest.importorskip(loop).run(run())


def test_silent_strangers_are_bounded_and_keep_no_frontend_out(host):
    peers = [host.challenged()[0] for _ in range(strangers.MOST_STRANGERS + 3)]
    assert len(host.listener.watched()) == 1 + strangers.MOST_STRANGERS
    assert [peer.recv(1) for peer in peers[:3]] == [b""] * 3
    assert host.connect().epoch == 41


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\n\r\n", b"x" * 10_000], ids=len)
def test_a_stranger_that_leaves_is_forgotten(host, sent):
    peer, _ = host.challenged()
    peer.sendall(sent)
    peer.close()
    while len(host.listener.watched()) > 1:
        assert host.turn()
    assert host.slots.epoch == 40


@contextmanager
def no_free_descriptor():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.socket() as probe:
        lowest_free = probe.fileno()
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_without_descriptors_the_listener_rests_and_then_recovers(host, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(strangers, "monotonic", lambda: now[0])
    peer = host.dial()
    with no_free_descriptor():
        assert host.turn()
        assert not host.turn(0)
    now[0] += strangers.REST_SECONDS
    assert host.turn()
    assert len(peer.recv(32)) == 32


def test_without_descriptors_a_newcomer_displaces_a_stranger(host):
    oldest, _ = host.challenged()
    newcomer = host.dial()
    with no_free_descriptor():
        host.turn()
        host.turn()
    assert (len(oldest.recv(32)), len(newcomer.recv(32))) == (0, 32)


def test_a_busy_port_names_the_flag(host):
    with pytest.raises(HostlessError, match=r"port is in use.*--tcp-port"):
        tcp.bind(Address(LOOPBACK, host.offer.port))


def test_a_restarted_engine_gets_its_port_back():
    with hosting() as first:
        first.connect()
        first.loans.close()  # the end that closes first lingers in TIME_WAIT
    with hosting(Address(LOOPBACK, first.offer.port)) as second:
        assert second.connect().epoch == 41


@pytest.mark.parametrize("engine", ["127.0.0.1", "::1"])
def test_the_ipv6_wildcard_takes_both_families(engine):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with hosting(Address("::", 0)) as host:
        attachment = host.connect(engine=Address(engine, 0))
        assert attachment.description == f"tcp to {Address(engine, host.offer.port)}"


@pytest.mark.parametrize("chosen", [b"bbr", b"cubic"])
def test_only_bbr_gives_way_to_reno(chosen):
    option = socket.IPPROTO_TCP, socket.TCP_CONGESTION
    with socket.socket() as unconnected:
        try:
            unconnected.setsockopt(*option, chosen)
        except OSError:
            pytest.skip(f"This user cannot select {chosen.decode()}")
        tcp.avoid_pacing(unconnected)
        name = unconnected.getsockopt(*option, tcp.CONGESTION_NAME_BYTES).rstrip(b"\0")
    assert name == (b"reno" if chosen == b"bbr" else chosen)
