"""Asks an engine to let its requests go and leave, and follows it until it has."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

import zmq
import zmq.asyncio

from ..errors import HostlessError
from .address import Address
from .cluster_key import ClusterKey
from .handshake import RefusedError, ask, client, encode_hello, read_answer
from .hellos import Refusal, Remaining, Welcome

FIRST_ANSWER_SECONDS = 10.0
REPORT_SECONDS = 0.2
HANG_UPS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED  # the second if it left before we connected


async def drain(
    address: Address, key: ClusterKey, timeout: float
) -> AsyncGenerator[Remaining, None]:
    """Yields what the engine still has, at each change, and ends when it has left.

    It drains on if the caller goes, or if this raises HostlessError after `timeout` seconds.
    """
    resolved = await _check(address, key, min(timeout, FIRST_ANSWER_SECONDS))
    deadline = asyncio.get_running_loop().time() + timeout
    last: Remaining | None = None
    with client(resolved, key, HANG_UPS) as (socket, hang_ups):
        # Or an engine that was started in its place would be drained too.
        socket.reconnect_ivl = -1
        socket.connect(f"tcp://{resolved}")
        try:
            while True:
                async with asyncio.timeout_at(deadline):
                    report = await _next_report(address, key, socket, hang_ups, last is not None)
                if report is None:
                    return
                if report != last:
                    yield (last := report)
        except TimeoutError:
            raise _too_slow(address, timeout, last) from None


async def _check(address: Address, key: ClusterKey, seconds: float) -> Address:
    """It only looks: a host that is frozen or loading would act on a hello long after."""
    try:
        async with asyncio.timeout(seconds):
            resolved = await asyncio.to_thread(address.resolve)
            _accept(await ask(resolved, key, Remaining | Welcome, drain="look"), address)
    except TimeoutError:
        raise HostlessError(
            f"No engine answered at {address} within {seconds:g} s, so nothing was drained; "
            "check that this is its --listen address, and that its host process runs."
        ) from None
    return resolved


async def _next_report(
    address: Address,
    key: ClusterKey,
    socket: zmq.asyncio.Socket,
    hang_ups: zmq.asyncio.Socket,
    pause: bool,
) -> Remaining | None:
    """None once the host has hung up, which is the last thing that it does."""
    if pause and await hang_ups.poll(round(1000 * REPORT_SECONDS)):
        return None
    with suppress(zmq.Again):  # it has just hung up
        await socket.send(encode_hello(key, drain="begin"), zmq.NOBLOCK)
    poller = zmq.asyncio.Poller()
    poller.register(socket, zmq.POLLIN)
    poller.register(hang_ups, zmq.POLLIN)
    if socket not in dict(await poller.poll()):
        return None
    return _accept(read_answer(await socket.recv(), Remaining | Welcome), address)


def _accept(answer: Remaining | Welcome | Refusal, address: Address) -> Remaining:
    if isinstance(answer, Refusal):
        raise RefusedError(f"The node at {address} refused to drain: {answer.reason}.")
    if isinstance(answer, Welcome):  # it saw a frontend's hello
        raise RefusedError(
            f"The engine at {address} is of a release without `hostless drain`; "
            "send it SIGTERM, at which its requests move too."
        )
    return answer


def _too_slow(address: Address, timeout: float, last: Remaining | None) -> HostlessError:
    if last is None:
        return HostlessError(
            f"The engine at {address} stopped answering; see whether it drains in its log."
        )
    return HostlessError(
        f"The engine at {address} has not left after {timeout:g} s, with {last.running} running "
        f"and {last.waiting} waiting; it leaves when they end or another engine takes them, "
        "and SIGTERM stops it sooner."
    )
