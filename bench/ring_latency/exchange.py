"""One request and its answer, timed in the same way on both sides."""

import asyncio
import time
from collections.abc import Callable

from ...errors import HostlessError
from ...ringbuf.flight import Listener
from ...ringbuf.records import End, Final, Request, Token

ANSWER_SECONDS = 30.0

Submit = Callable[[Request, Listener], object]


class _Stopwatch:
    def __init__(self) -> None:
        self.stopped_at = 0
        self.positions: list[int] = []
        self.final: asyncio.Future[Final] = asyncio.get_running_loop().create_future()

    def on_token(self, token: Token) -> None:
        self.stopped_at = time.perf_counter_ns()
        self.positions.append(token.position)

    def on_final(self, final: Final) -> None:
        if not self.final.cancelled():
            self.final.set_result(final)


async def time_exchange(submit: Submit, request: Request) -> float:
    """Microseconds from the call of `submit` to the listener's hearing the request's one token."""
    stopwatch = _Stopwatch()
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            started_at = time.perf_counter_ns()
            submit(request, stopwatch)
            final = await stopwatch.final
    except TimeoutError:
        raise HostlessError(f"an engine gave no answer within {ANSWER_SECONDS:g} s") from None
    if final.reason is not End.LENGTH or stopwatch.positions != [len(request.prompt)]:
        raise HostlessError(f"an engine did not answer with one token. {final.detail}")
    return (stopwatch.stopped_at - started_at) / 1000
