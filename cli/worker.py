"""The entry point of a worker process. frontends/workers/process.py is its only user."""

import socket
import sys
from multiprocessing.connection import Connection

from ..frontends.workers.board import Board
from ..frontends.workers.handover import Taker
from ..frontends.workers.worker import work
from . import log_format, streams


def main(worker: int, workers: int, supervisor_fd: int, inbox_fd: int, board_fd: int) -> int:
    log_format.to_stderr(f"[worker {worker}] ")
    taker = Taker(socket.socket(fileno=inbox_fd))
    try:
        return work(Connection(supervisor_fd), taker, Board(workers, worker, board_fd))
    finally:
        streams.drop_unwritable()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
