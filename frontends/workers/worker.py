"""The life of a worker process. Like an engine that `serve` starts, it stops on no signal."""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import uvloop

from ...errors import HostlessError
from ..plan import Plan
from ..server import serve
from .board import Board
from .handover import Taker
from .messages import Drained, Failed, Hello, Ready


def work(supervisor: Connection, taker: Taker, board: Board) -> int:
    """Returns the exit status."""
    try:
        supervisor.send(Hello())
        plan = supervisor.recv()
        with suppress(asyncio.CancelledError):
            uvloop.run(_serve(plan, supervisor, taker, board))
    except HostlessError as error:
        supervisor.send(Failed(error.one_line()))
        return 1
    return 0


async def _serve(plan: Plan, supervisor: Connection, taker: Taker, board: Board) -> None:
    loop, task, stop = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()

    def on_stop() -> None:
        with suppress(EOFError, OSError):
            supervisor.recv()
        if stop.is_set() and task:
            loop.remove_reader(supervisor.fileno())
            task.cancel()
        stop.set()

    def on_ready(_: str) -> None:
        logging.disable(logging.NOTSET)
        supervisor.send(Ready({name: model.fingerprint for name, model in catalog.by_name.items()}))

    async def wait_for_the_others() -> None:
        supervisor.send(Drained())
        await loop.create_future()

    if board.worker:
        logging.disable(logging.INFO)  # until it is ready, it would only repeat the first worker
    loop.add_reader(supervisor.fileno(), on_stop)
    settings = replace(plan.settings, shutdown_timeout=math.inf)  # the supervisor keeps the time
    tls = plan.tls.context() if plan.tls else None
    async with replace(plan, settings=settings).open_catalog(board) as catalog:
        await serve(
            catalog, taker, stop=stop, on_ready=on_ready, tls=tls, after_drain=wait_for_the_others
        )
