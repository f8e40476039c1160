"""Both ends of membership in this process, with no engine behind them."""

import asyncio
import os
import pickle
import threading
from contextlib import aclosing, closing, contextmanager, suppress

from hostless.cluster.membership.location import EtcdLocation
from hostless.cluster.membership.registration import Registration
from hostless.cluster.membership.watch import EtcdMembership
from hostless.frontends.membership import Node
from hostless.nic.address import Address
from support.links import KEY
from support.processes import PATIENCE, wait_until


def node(port, kind="engine"):
    return Node(Address("127.0.0.1", port), kind)


@contextmanager
def registered(url, member, lease=600, key=KEY):
    never = os.eventfd(0)
    registration = Registration(EtcdLocation.parse(url), key, lease)
    with closing(registration):
        registration.start(lambda _: member, never)
        yield member
    registration._thread.join(PATIENCE)  # on a busy machine, it may not have left yet
    os.close(never)


class Watching:
    """`lists` holds all that the watch has yielded."""

    def __init__(self, url):
        # As a worker gets it.
        self._membership = pickle.loads(pickle.dumps(EtcdMembership(EtcdLocation.parse(url), KEY)))
        self.lists = []

    def sees(self, *nodes):
        wait_until(lambda: self.lists[-1:] == [frozenset(nodes)], f"the list {nodes}")

    async def _follow(self):
        with suppress(asyncio.CancelledError):
            async with aclosing(self._membership.watch()) as lists:
                async for nodes in lists:
                    self.lists.append(nodes)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._follow())
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._task])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()


def said(caplog, words):
    return [message for message in caplog.messages if words in message]
