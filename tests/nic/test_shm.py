"""Who gets a connection slot, and what it can do with it."""

import asyncio
import mmap
import os
import socket
from contextlib import AsyncExitStack, ExitStack, closing

import psutil
import pytest
from msgspec.structs import replace

from hostless.errors import HostlessError
from hostless.gpu_runtime.options import DEFAULT_FRONTENDS
from hostless.nic import link as link_module
from hostless.nic import shm
from hostless.nic.address import Address
from hostless.nic.dial import dial
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.handshake import greet
from hostless.nic.strangers import MOST_STRANGERS
from support.links import KEY, Reply, connected, generate, request
from support.processes import Engine, Frontend, frozen, wait_until


def welcome_of(engine):
    return asyncio.run(greet(Address.parse(engine.address), KEY, None))


@pytest.mark.parametrize("secret", ["ticket", "countersign"])
def test_each_end_must_show_its_secret(engine, secret):
    welcome = welcome_of(engine)
    offer = replace(welcome.shm, **{secret: bytes(16)})
    with pytest.raises(HostlessError, match="during the handshake"):
        asyncio.run(shm.connect(offer))


def test_an_engine_on_another_machine_is_explained(engine):
    welcome = welcome_of(engine)
    offer = replace(welcome.shm, socket_name=f"{welcome.shm.socket_name}-absent")
    with pytest.raises(HostlessError, match="on the engine's machine"):
        asyncio.run(shm.connect(offer))


def test_a_peer_can_neither_write_the_status_region_nor_shrink_its_slot(engine):
    offer = welcome_of(engine).shm
    with ExitStack() as stack:
        peer = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        peer.connect(f"\0{offer.socket_name}")
        peer.send(offer.ticket)
        slot, status, *doorbells = socket.recv_fds(peer, 256, 4)[1]
        reopened = os.open(f"/proc/self/fd/{status}", os.O_RDWR)
        for fd in (slot, status, reopened, *doorbells):
            stack.callback(os.close, fd)

        assert any(os.pread(status, 128, 0))
        for attempt in (
            lambda: mmap.mmap(status, 0),
            lambda: mmap.mmap(reopened, 0),
            lambda: os.pwrite(reopened, b"x", 0),
            lambda: os.ftruncate(slot, 0),
        ):
            with pytest.raises(PermissionError):
                attempt()


async def is_refused(engine):
    try:
        (await dial(Address.parse(engine.address), KEY, FabricOptions())).connection.close()
    except HostlessError as error:
        return "slots are taken" in str(error)
    return False


def test_when_all_slots_are_taken_a_frontend_waits_a_little_for_one(engine, monkeypatch):
    async def run():
        async with AsyncExitStack() as stack:
            links = [
                await stack.enter_async_context(connected(engine.address))
                for _ in range(DEFAULT_FRONTENDS)
            ]
            with monkeypatch.context() as patch:
                patch.setattr(link_module, "FIRST_BACK_OFF_SECONDS", 0.001)
                with pytest.raises(HostlessError, match="slots are taken; stop a frontend"):
                    await stack.enter_async_context(connected(engine.address))
            latecomer = asyncio.create_task(stack.enter_async_context(connected(engine.address)))
            await asyncio.sleep(0.2)
            await links.pop().close()
            links.append(await latecomer)
            replies = [Reply(link, request([5, 6], 4)) for link in links]
            return [tuple((await reply).ids) for reply in replies]

    (ids,) = set(asyncio.run(run()))
    assert len(ids) == 4


@pytest.mark.slow
def test_a_slot_is_not_reused_while_a_stopped_peer_maps_it(tiny_model):
    async def run(engine, sleeper):
        async with AsyncExitStack() as stack:
            for _ in range(DEFAULT_FRONTENDS - 1):
                link = await stack.enter_async_context(connected(engine.address))
            with frozen(sleeper):
                wait_until(
                    lambda: link.status().connections == DEFAULT_FRONTENDS - 1, "its closure"
                )
                assert await is_refused(engine)
                sleeper.kill()
            link = await stack.enter_async_context(connected(engine.address))
            assert len((await Reply(link, request([5], 4))).ids) == 4

    with Engine(tiny_model, "--frontend-timeout", 2) as engine, Frontend(engine) as frontend:
        asyncio.run(run(engine, frontend.tree[0]))


def test_many_connections_leak_no_descriptor_thread_or_mapping(engine):
    def held():
        processes = [psutil.Process(), *engine.tree]
        mappings = [each for each in processes[0].memory_maps(False) if "hostless-" in each.path]
        return [len(mappings), *(n for p in processes for n in (p.num_fds(), p.num_threads()))]

    generate(engine, request([5], 1))
    before = held()
    for _ in range(3 * DEFAULT_FRONTENDS):
        assert len(generate(engine, request([5], 1))[0].ids) == 1
    wait_until(
        lambda: all(now <= then for now, then in zip(held(), before, strict=True)), timeout=10
    )


def test_silent_strangers_do_not_keep_a_frontend_out(engine):
    name = f"\0{welcome_of(engine).shm.socket_name}"
    before = engine.host.num_fds()
    with ExitStack() as stack:
        for _ in range(2 * MOST_STRANGERS):
            stranger = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            stack.enter_context(closing(stranger)).connect(name)
        assert len(generate(engine, request([5], 1))[0].ids) == 1
        assert engine.host.num_fds() < before + MOST_STRANGERS + 8
