"""A session over a real channel, whose slot holds an event that fails its checksum."""

import asyncio
import os
from contextlib import asynccontextmanager, closing

import pytest

from hostless._native import ffi, lib
from hostless.nic import session
from hostless.nic.connection import Connection
from hostless.nic.fabric import Attachment
from hostless.nic.memory_file import MemoryFile
from hostless.ringbuf.slot_shape import SlotShape

SHAPE = SlotShape.for_engine(seats=1, logit_rows=1, max_length=16)
RETRIES = 20


@asynccontextmanager
async def torn_session(with_courier=False):
    """Yields the doorbell and a future for the cause of the loss."""
    with (
        closing(MemoryFile("slot", SHAPE.slot_bytes)) as slot,
        closing(MemoryFile("status", ffi.sizeof("HlStatusRegion"))) as status,
        open(os.eventfd(0, os.EFD_NONBLOCK)) as device_doorbell,
        open(os.eventfd(0, os.EFD_NONBLOCK)) as own_doorbell,
    ):
        header = ffi.from_buffer("HlSlotHeader *", slot.map())
        header.device.event_head = ffi.sizeof("HlFinal")
        endpoint = lib.hl_shm_connect([slot.fd, status.fd], 2, device_doorbell.fileno())
        doorbell = None if with_courier else own_doorbell.fileno()
        attachment = Attachment(endpoint=endpoint, epoch=1, description="shm", doorbell=doorbell)
        connection = Connection("shm", attachment, SHAPE)
        await connection.start()
        lost = asyncio.get_running_loop().create_future()
        opened = session.Session(connection, None, None, 60, lost.set_result)
        try:
            yield doorbell, lost
        finally:
            opened.end("The test is over.")


@pytest.fixture(autouse=True)
def few_retries(monkeypatch):
    monkeypatch.setattr(session, "MOST_RETRIES", RETRIES)


@pytest.mark.parametrize("with_courier", [False, True])
def test_an_event_that_stays_unreadable_ends_the_connection(with_courier):
    async def run():
        async with torn_session(with_courier) as (_, lost):
            return await asyncio.wait_for(lost, 60)

    assert "stayed unreadable" in asyncio.run(run())


def test_doorbells_do_not_use_up_the_retries(monkeypatch):
    monkeypatch.setattr(session, "RETRY_SECONDS", 60)

    async def run():
        async with torn_session() as (doorbell, lost):
            for _ in range(5 * RETRIES):
                os.eventfd_write(doorbell, 1)
                await asyncio.sleep(0.001)
            return lost.done()

    assert not asyncio.run(run())
