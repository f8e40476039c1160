"""Which fabric two ends settle on."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest

from hostless.errors import HostlessError
from hostless.nic import dial, engine_dialler, handshake, shm, verbs
from hostless.nic import link as link_module
from hostless.nic.address import Address
from hostless.nic.engine_info import EngineInfo
from hostless.nic.fabric import FabricUnusable
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.fingerprint import IDENTITY_FIELDS
from hostless.ringbuf.slot_shape import SlotShape
from support.clients import ENDLESS
from support.links import KEY, PATIENCE, Reply, connected, generate, request, until


class ShmOnlyHello(msgspec.Struct, kw_only=True):
    version: int
    proof: bytes
    expected: dict | None = None


class ShmOnlyWelcome(msgspec.Struct, kw_only=True, tag="welcome"):
    engine: EngineInfo
    slot: SlotShape
    shm: shm.ShmOffer


@pytest.fixture(autouse=True)
def quick_upgrades(monkeypatch, caplog):
    monkeypatch.setattr(link_module, "FIRST_UPGRADE_SECONDS", 0.01)
    monkeypatch.setattr(link_module, "LONGEST_UPGRADE_SECONDS", 0.05)
    caplog.set_level(logging.INFO)


def failing(error):
    async def fail(*_):
        raise error

    return fail


def in_use(link):
    return {fabric for fabric, usage in link.usage().items() if usage.connected}


def welcome_of(engine, expected=None):
    return asyncio.run(handshake.greet(Address.parse(engine.address), KEY, expected))


@pytest.mark.parametrize(("wanted", "taken"), [("auto", "shm"), ("shm", "shm"), ("tcp", "tcp")])
def test_the_best_fabric_that_is_allowed_is_taken_and_logged(engine, caplog, wanted, taken):
    assert len(generate(engine, request([5], 3), fabric=wanted)[0].ids) == 3
    (message,) = caplog.messages
    assert message.startswith(f"Connected to the engine at {engine.address} by {taken}")


def test_an_engine_on_another_machine_is_no_cause_for_a_warning(engine, monkeypatch, caplog):
    monkeypatch.setattr(shm, "connect", failing(shm.OnAnotherMachine()))
    monkeypatch.setattr(dial, "find_ports", list)
    assert len(generate(engine, request([5], 3))[0].ids) == 3
    (message,) = caplog.messages
    assert " by tcp to " in message


def test_a_link_falls_back_and_later_moves_up_without_hurting_a_request(engine, caplog):
    async def run(patch):
        async with connected(engine.address) as link:
            assert in_use(link) == {"tcp"}
            assert "Not using shm for now: It is out of order." in caplog.messages
            running = Reply(link, request([5], ENDLESS, temperature=1.0))
            await running.started.wait()
            patch.undo()
            await until(lambda: in_use(link) == {"shm", "tcp"})

            await asyncio.sleep(0.6)  # the old connection looks twice whether it may end
            heard = len(running.tokens)
            await until(lambda: len(running.tokens) > heard)
            assert running.final is None
            running.ticket.cancel()
            await until(lambda: in_use(link) == {"shm"})
            again = await Reply(link, request([5], len(running.tokens), temperature=1.0))
            assert running.outputs == again.outputs
            assert [usage.connections for usage in link.usage().values()] == [1, 1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shm, "connect", failing(FabricUnusable("It is out of order.")))
        patch.setattr(dial, "find_ports", list)
        asyncio.run(run(patch))


def test_a_best_fabric_that_stays_broken_does_not_bar_the_second_best(engine, monkeypatch):
    broken = {"shm": "It is out of order.", "verbs": "So is this."}

    async def pretend(address, key, options, expected):
        """tcp stands in for verbs."""
        if options.fabric in broken:
            raise FabricUnusable(broken[options.fabric])
        real = "shm" if options.fabric == "shm" else "tcp"
        dialled = await dial.dial(address, key, FabricOptions(fabric=real), expected)
        if options.fabric == "auto":
            return replace(dialled, passed_over=dict(broken))
        dialled.connection.fabric = options.fabric
        return dialled

    async def run():
        async with connected(engine.address) as link:
            for mended in ("verbs", "shm"):
                del broken[mended]
                await until(lambda fabric=mended: in_use(link) == {fabric})
            assert len((await Reply(link, request([5], 3))).ids) == 3

    monkeypatch.setattr(engine_dialler, "dial", pretend)
    asyncio.run(run())


def test_a_queue_pair_that_finds_no_route_withdraws_its_slot(engine, monkeypatch):
    welcome, withdrawn = welcome_of(engine), []
    welcome.verbs = verbs.VerbsOffer(ticket=b"", port=None)

    async def find_no_route(offer, options, local_address, ask):
        await ask(None)
        raise FabricUnusable("There is no route.")

    monkeypatch.setattr(verbs, "connect", find_no_route)
    monkeypatch.setattr(dial, "check_memlock", lambda _: None)
    for name, answer in {
        "greet": lambda *_: welcome,
        "join": lambda *_: verbs.VerbsGrant(epoch=7),
        "withdraw": lambda _, __, epoch: withdrawn.append(epoch),
    }.items():
        monkeypatch.setattr(dial, name, lambda *words, f=answer: asyncio.sleep(0, f(*words)))
    with pytest.raises(HostlessError, match="no route"):
        asyncio.run(dial.dial(Address.parse(engine.address), KEY, FabricOptions(fabric="verbs")))
    assert withdrawn == [7]


def test_an_engine_welcomes_a_frontend_that_knows_shm_alone(engine, monkeypatch):
    current = welcome_of(engine)
    identity = {field: getattr(current.engine.fingerprint, field) for field in IDENTITY_FIELDS}
    monkeypatch.setattr(handshake, "Hello", ShmOnlyHello)
    monkeypatch.setattr(handshake, "Welcome", ShmOnlyWelcome)
    for expected in (None, identity):
        assert welcome_of(engine, expected) == ShmOnlyWelcome(
            engine=current.engine, slot=current.slot, shm=current.shm
        )


def test_a_frontend_follows_a_welcome_that_has_shm_alone(engine):
    current = welcome_of(engine)
    welcome = ShmOnlyWelcome(engine=current.engine, slot=current.slot, shm=current.shm)

    def answer(server):
        assert server.socket.poll(1000 * PATIENCE)
        server.answer_one(SimpleNamespace(fingerprint=None, answer=lambda _, reply: reply(welcome)))

    with (
        closing(handshake.HandshakeServer(Address.parse("0"), KEY)) as server,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(answer, server)
        assert len(generate(server, request([5], 3))[0].ids) == 3


def test_a_link_returns_to_a_fabric_that_had_vanished_when_it_reconnected(engine, monkeypatch):
    async def run():
        async with connected(engine.address) as link:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(shm, "connect", failing(shm.OnAnotherMachine()))
                link._session.lose("The driver is being reloaded.")
                await until(lambda: in_use(link) == {"tcp"})
            await until(lambda: in_use(link) == {"shm"})
            return (await Reply(link, request([5], 4))).ids

    monkeypatch.setattr(dial, "find_ports", list)
    monkeypatch.setattr(link_module, "FIRST_UPGRADE_SECONDS", 0.1)
    assert len(asyncio.run(run())) == 4
