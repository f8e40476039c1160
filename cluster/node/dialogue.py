"""The node's side of one request, on standard input and output."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

import msgspec

from ...errors import HostlessError
from . import messages
from .messages import Done, Failure, Hello, Message, Reply, Request

REQUEST_SECONDS = 120


def converse(answer: Callable[[Request], Iterable[Reply]]) -> NoReturn:
    """The process ends with the answer, or as soon as its caller hangs up."""
    try:
        _say(Hello(messages.own_version()))
        request = _request()
        threading.Thread(target=_await_hang_up, daemon=True).start()
        for reply in answer(request):
            _say(reply)
    except HostlessError as error:
        _say(Failure(error.one_line()))
        os._exit(1)
    _say(Done())
    os._exit(0)  # Python would wait for the threads of a check that is stuck


def _request() -> Request:
    signal.alarm(REQUEST_SECONDS)
    line = sys.stdin.buffer.readline(messages.LONGEST_LINE)
    signal.alarm(0)
    try:
        return messages.decode_request(line)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HostlessError(
            f"Hostless {messages.own_version()} cannot read the request ({error}); use "
            "`hostless launch`, with the same version on every machine."
        ) from error


def _say(message: Message) -> None:
    try:
        sys.stdout.buffer.write(messages.encode(message))
        sys.stdout.buffer.flush()
    except OSError:
        os._exit(1)


def _await_hang_up() -> None:
    try:
        while os.read(sys.stdin.fileno(), 4096):
            pass
    finally:
        os._exit(1)
