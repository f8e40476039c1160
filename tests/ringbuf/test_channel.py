"""A channel to a real device."""

import asyncio
from array import array
from contextlib import closing

import pytest

from hostless.kvfabric.block_names import NAME_BYTES, BlockNames
from hostless.kvfabric.node_reader import NodeReader
from hostless.nic.address import Address
from hostless.nic.dial import dial
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.handshake import greet
from hostless.nic.reading import dial_reader
from hostless.ringbuf.channel import ChannelError
from hostless.ringbuf.encoding import Handle, cancel_record
from support.links import KEY, PATIENCE, generate, request
from support.processes import Engine, wait_until


@pytest.fixture(scope="module")
def engine(tiny_model):
    with Engine(tiny_model, "--threads", 1, "--kv-cache-tokens", 64) as running:
        yield running


@pytest.fixture
def welcome(engine):
    return asyncio.run(greet(Address.parse(engine.address), KEY, None))


@pytest.fixture
def channel(engine):
    connection = asyncio.run(dial(Address.parse(engine.address), KEY, FabricOptions())).connection
    yield connection.channel
    connection.close()


def test_the_block_log_has_the_names_that_a_frontend_computes(engine, welcome, channel):
    namer = BlockNames(KEY, welcome.engine.fingerprint)

    async def read_log(first, end):
        address = Address.parse(engine.address)
        reading = await dial_reader(address, KEY, FabricOptions(), None, blocks=False)
        with closing(NodeReader(reading, PATIENCE)) as reader:
            return await reader.changes(first, end)

    def run(prompt):
        """The names of its three full blocks, and the changes that it logged."""
        first = channel.status().block_log_head
        (reply,) = generate(engine, request(prompt, 40, tenant="t"))
        joined = namer.blocks(namer.tenant("t"), array("I", [*prompt, *reply.ids]))
        names = [joined[at : at + NAME_BYTES] for at in range(0, len(joined), NAME_BYTES)]
        changes = asyncio.run(read_log(first, channel.status().block_log_head))
        return names, *([c.name for c in changes if c.stored is kind] for kind in (True, False))

    old, stored, removed = run(range(20))
    assert (stored, removed) == (old, [])
    new, stored, removed = run(range(100, 120))
    assert (stored, removed) == (new, [old[2], old[1]])  # tails first, from five blocks


def test_a_command_that_breaks_the_protocol_closes_that_connection_alone(engine, channel):
    assert channel.stage(cancel_record(Handle(channel.shape.request_credits, 0)))
    channel.flush()
    assert "broke the protocol" in wait_until(lambda: channel.receive().closure)
    assert len(generate(engine, request([5], 2))[0].ids) == 2


def test_a_closed_channel_raises_and_touches_no_memory(channel):
    channel.close()
    for use in (channel.flush, channel.receive, channel.status):
        with pytest.raises(ChannelError, match="closed"):
            use()
