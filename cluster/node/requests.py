"""Answers a request: through the machine's keeper if there is one, or else from its folder."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ...errors import HostlessError
from . import logs, messages
from .folder import Folder
from .messages import (
    Check,
    Logs,
    Phase,
    Reply,
    Report,
    Request,
    Start,
    State,
    Status,
    Stop,
    Stopped,
)
from .relay import LOCK_SECONDS, POLL_SECONDS, KeeperGoneError, await_keeper, detach_keeper, relay


def answer(request: Request, folder: Folder) -> Iterator[Reply]:
    try:
        if isinstance(request, Logs):
            yield from logs.read(folder.logs, request.roles, request.lines, request.follow)
        elif isinstance(request, Check | Start) and request.assignment.in_job:
            yield from relay(request, await_keeper(folder), folder)
        else:
            try:
                yield from _answer_here(request, folder)
            except KeeperGoneError:
                if not isinstance(request, Status | Stop):
                    raise
                yield from _answer_here(request, folder)
    except OSError as error:
        raise folder.unusable(error) from error


def _answer_here(request: Request, folder: Folder) -> Iterator[Reply]:
    if isinstance(request, Check | Start):
        folder.create()
    with _keeper_or_lock(folder) as keeper:
        if not (keeper or isinstance(request, Check | Start)):
            yield _without_keeper(request, folder)
            return
    if keeper:
        yield from relay(request, keeper, folder)
    elif isinstance(request, Check):
        yield from _check(request)
    else:
        started = detach_keeper(folder)
        yield from relay(request, await_keeper(folder, started), folder)


@contextmanager
def _keeper_or_lock(folder: Folder) -> Iterator[socket.socket | None]:
    """A connection, or else None, and then no keeper starts meanwhile."""
    deadline = time.monotonic() + LOCK_SECONDS
    while not (keeper := folder.connect()) and folder.path.exists():
        if (lock := folder.lock()) is not None:
            with open(lock):
                yield None
            return
        if time.monotonic() > deadline:
            host = trace.host if (trace := folder.trace()) else "another machine"
            raise HostlessError(
                f"A keeper on {host} holds {folder.path}, and cannot be reached from here; run "
                "this there, or give this cluster another `name`."
            )
        time.sleep(POLL_SECONDS)
    yield keeper


def _without_keeper(request: Request, folder: Folder) -> Reply:
    trace = folder.trace()
    match request:
        case Status() if trace:
            roles = [replace(role, state=State.STOPPED, pid=None) for role in trace.report.roles]
            return replace(trace.report, phase=Phase.LOST, roles=tuple(roles), pid=None)
        case Status():
            return Report(Phase.DOWN, folder=str(folder.logs))
        case Stop():
            if folder.path.exists():
                folder.clear()
            return Stopped(was_up=False)
    raise HostlessError(messages.NOT_RUNNING)


def _check(request: Check) -> list[Reply]:
    import asyncio

    from . import errand

    async def replies() -> list[Reply]:
        return [reply async for reply in errand.send(request, request.assignment)]

    return asyncio.run(replies())
