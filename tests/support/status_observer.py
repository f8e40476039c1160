"""Works on an engine from the engine's own node: status_observer.py ENGINE FOLDER.

It keeps the status page in FOLDER/status.json. A process starts slowly in a guest, so it also runs
the pulls that a test orders in FOLDER/order.json, and answers in FOLDER/answer.json.
"""

import asyncio
import sys
import traceback
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from support import pulls
from support.links import connected, until
from support.peers import connected_peer, peer_engine

PATIENCE = 600
POLL_SECONDS = 0.25


class Orders:
    def __init__(self, address, link):
        self._address, self._link = address, link
        self._stack = AsyncExitStack()

    async def meet(self, address):
        enter = self._stack.enter_async_context
        self._near = await enter(peer_engine(self._address, self._link))
        self._far = await enter(connected_peer(address))
        await self._near.meet(self._far)
        await self._far.meet(self._near)

    async def pull_from_a_peer(self, *wanted):
        await pulls.pull_from_a_peer(self._near, self._far, pulls.sampled(*wanted))

    async def follow_a_prefill(self, *wanted):
        reply = await pulls.follow_a_prefill(self._near, self._far, pulls.sampled(*wanted))
        pulls.assert_same(reply, await self._near.submit(pulls.sampled(*wanted)))

    async def recompute(self, *wanted):
        await pulls.recompute_behind_a_frozen_mover(self._far, self._near, pulls.sampled(*wanted))

    async def await_free_blocks(self):
        await until(lambda: self._near.holds_nothing() and self._far.holds_nothing())

    async def part(self):
        await self._stack.aclose()


def write(file, value):
    file.with_suffix(".draft").write_bytes(msgspec.json.encode(value))
    file.with_suffix(".draft").rename(file)


async def obey(orders, folder):
    name, *arguments = msgspec.json.decode((folder / "order.json").read_bytes())
    (folder / "order.json").unlink()
    try:
        await getattr(orders, name)(*arguments)
    except Exception:
        write(folder / "answer.json", traceback.format_exc())
    else:
        write(folder / "answer.json", "done")


async def observe(address, folder):
    async with connected(address, device_timeout=PATIENCE, patience=PATIENCE, fabric="shm") as link:
        orders = Orders(address, link)
        while True:
            if not link.problem() and (status := link.status()):
                write(folder / "status.json", status)
            if (folder / "order.json").exists():
                await obey(orders, folder)
            await asyncio.sleep(POLL_SECONDS)


asyncio.run(observe(sys.argv[1], Path(sys.argv[2])))
