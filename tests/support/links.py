"""Drives an engine through a real link, with token ids and no HTTP."""

import asyncio
from contextlib import asynccontextmanager

from hostless.kvfabric.block_names import BlockNames
from hostless.nic.address import Address
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.link import EngineLink
from hostless.ringbuf.records import Request, Sampling

KEY = ClusterKey("the cluster key of the tests")
PATIENCE = 120


@asynccontextmanager
async def connected(address, key=KEY, device_timeout=PATIENCE, patience=PATIENCE, **fabric_options):
    options = FabricOptions(**fabric_options)
    link = EngineLink(Address.parse(str(address)), key, BlockNames, device_timeout, options)
    await link.open(patience)
    try:
        yield link
    finally:
        await link.close()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


def all_free(link):
    status = link.status()
    return status.running + status.waiting == 0 and status.free_blocks == status.total_blocks


def request(prompt, max_tokens, *, temperature=0.0, seed=0, **fields):
    """Greedy unless told otherwise. Takes the fields of both Request and Sampling."""
    sampling = {name: fields.pop(name) for name in Sampling.__struct_fields__ if name in fields}
    return Request(
        prompt=list(prompt),
        max_tokens=max_tokens,
        sampling=Sampling(seed=seed, temperature=temperature, **sampling),
        **fields,
    )


class Reply:
    """Submits a request and collects its events. Await it for its end."""

    def __init__(self, link, request):
        self.tokens = []
        self.final = None
        self.started, self._ended = asyncio.Event(), asyncio.Event()
        self.ticket = link.submit(request, self)

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def outputs(self):
        """All that must not depend on how the request was scheduled."""
        return [(t.position, t.id, t.logprob, t.alternatives) for t in self.tokens]

    def on_token(self, token):
        self.tokens.append(token)
        self.started.set()

    def on_final(self, final):
        self.final = final
        self._ended.set()

    def __await__(self):
        yield from asyncio.wait_for(self._ended.wait(), PATIENCE).__await__()
        return self


def generate(engine, *requests, **fabric_options):
    """Submits them all at once, and returns their replies."""

    async def run():
        async with connected(engine.address, **fabric_options) as link:
            replies = [Reply(link, each) for each in requests]
            return [await reply for reply in replies]

    return asyncio.run(run())
