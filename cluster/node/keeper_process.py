"""The keeper's process: it holds the machine's folder, and answers on a socket there."""

import asyncio
import logging
import os
import socket
import sys
import time
from contextlib import aclosing, suppress
from typing import NoReturn

import msgspec

from ...errors import HostlessError
from ...nic.child_process import BROADCAST_SIGNALS
from . import messages
from .folder import Folder
from .keeper import Keeper
from .logs import Log
from .messages import Done, Failure, Hello, Phase, Report, Request, encode

log = logging.getLogger(__name__)

LOCK_SECONDS = 2.0  # a request that finds no keeper holds the lock for a moment
REQUEST_SECONDS = 60.0
FAREWELL_SECONDS = 2.0


def keep(folder: Folder, detached: bool) -> NoReturn:
    """If `detached`, its input closes when the process that started it has gone."""
    try:
        listener = _take(folder)
    except OSError as error:
        raise folder.unusable(error) from error
    logging.getLogger().addHandler(_ToLog(Log(folder.logs, messages.KEEPER)))
    if detached:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    try:
        status = asyncio.new_event_loop().run_until_complete(_serve(folder, listener, detached))
    except Exception:
        log.exception("The keeper failed")
        status = 1
    os._exit(status)  # Python would wait for the thread of a role that cannot be killed


def _take(folder: Folder) -> socket.socket:
    folder.create()
    deadline = time.monotonic() + LOCK_SECONDS
    while folder.lock() is None:
        if time.monotonic() > deadline:
            raise HostlessError(
                f"The cluster {folder.cluster} has a keeper on {folder.machine} already; stop it "
                "with `hostless down`, or give this one another `name`."
            )
        time.sleep(0.05)
    folder.clear()
    folder.renew_logs()
    folder.leave_trace(Report(Phase.WAITING, folder=str(folder.logs)))
    with folder.socket_path() as path:
        return socket.create_server(path, family=socket.AF_UNIX)


async def _serve(folder: Folder, listener: socket.socket, detached: bool) -> int:
    loop = asyncio.get_running_loop()
    keeper = Keeper(folder)
    conversations: set[asyncio.Task[None]] = set()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        conversations.add(task := asyncio.create_task(_converse(keeper, reader, writer)))
        task.add_done_callback(conversations.discard)

    def on_starter_gone() -> None:
        loop.remove_reader(sys.stdin)
        if keeper.phase is Phase.WAITING:
            keeper.stop("The launcher has gone", abandoned=True)

    for number in BROADCAST_SIGNALS:
        loop.add_signal_handler(number, keeper.stop, f"{number.name} has come")
    if detached:
        loop.add_reader(sys.stdin, on_starter_gone)
    log.info("Keeping %s on %s, as process %d", folder.cluster, folder.machine, os.getpid())
    await asyncio.start_server(on_connection, sock=listener, limit=messages.LONGEST_LINE)
    await keeper.run()
    if conversations:
        await asyncio.wait(conversations, timeout=FAREWELL_SECONDS)
    return int(keeper.abandoned)


async def _converse(
    keeper: Keeper, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    tasks: list[asyncio.Task[object]] = []
    try:
        writer.write(encode(Hello(messages.own_version())))
        with suppress(OSError, ValueError, msgspec.DecodeError):  # the caller has gone
            line = await asyncio.wait_for(reader.readline(), REQUEST_SECONDS)
            answering = _answer(keeper, messages.decode_request(line), writer)
            tasks += map(asyncio.create_task, [answering, _hang_up(reader)])
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        writer.close()


async def _hang_up(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        await reader.read(1)


async def _answer(keeper: Keeper, request: Request, writer: asyncio.StreamWriter) -> None:
    try:
        async with aclosing(keeper.answer(request)) as replies:
            async for reply in replies:
                writer.write(encode(reply))
                await writer.drain()
        writer.write(encode(Done()))
    except HostlessError as error:
        writer.write(encode(Failure(error.one_line())))
    except ConnectionError:
        pass
    except Exception:
        log.exception("Answering %s failed", type(request).__name__)
        writer.write(encode(Failure("The keeper failed to answer; see `hostless logs`.")))


class _ToLog(logging.Handler):
    def __init__(self, own_log: Log) -> None:
        super().__init__()
        self._log = own_log
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        self._log.note(self.format(record))
