import asyncio
import socket
from contextlib import ExitStack, closing

import uvloop

from hostless.frontends.listening import bind
from hostless.frontends.workers.handover import Dealer, Inbox, Taker


class Rig:
    """Stands for two workers, each of which answers a connection with its number."""

    def __init__(self, stack):
        self._stack = stack
        sockets = bind("127.0.0.1", 0)
        self._address = sockets[0].getsockname()
        self.dealer = stack.enter_context(closing(Dealer(sockets)))
        self.inboxes = [stack.enter_context(closing(Inbox())) for _ in range(2)]

    def wake(self, worker):
        class Answer(asyncio.Protocol):
            def connection_made(self, transport):
                transport.write(b"%d" % worker)
                transport.close()

        taker = Taker(self.inboxes[worker].receiver)
        taker.start(Answer, None)
        self._stack.callback(taker.stop)

    def connect(self, count):
        """They reach the backlog before the dealer runs again."""
        clients = [socket.create_connection(self._address) for _ in range(count)]
        for client in clients:
            self._stack.enter_context(client).setblocking(False)
        return [asyncio.create_task(asyncio.get_running_loop().sock_recv(c, 1)) for c in clients]


def run(scenario):
    async def main():
        with ExitStack() as stack:
            async with asyncio.timeout(60):
                await scenario(Rig(stack))

    uvloop.run(main())


def test_connections_wait_for_a_worker_and_then_go_to_each_in_turn():
    async def scenario(rig):
        answers = rig.connect(10)
        for worker, inbox in enumerate(rig.inboxes):
            rig.wake(worker)
            rig.dealer.add(inbox)
        assert await asyncio.gather(*answers) == [b"0", b"1"] * 5

    run(scenario)


def test_a_stuck_worker_holds_up_few_and_they_go_to_another_when_it_dies():
    async def scenario(rig):
        rig.wake(1)
        for inbox in rig.inboxes:
            rig.dealer.add(inbox)
        answers = rig.connect(200)
        assert await answers[-1] == b"1"
        assert 1 <= sum(not answer.done() for answer in answers[:100]) <= 32
        rig.dealer.remove(rig.inboxes[0])
        assert await asyncio.gather(*answers) == [b"1"] * 200

    run(scenario)
