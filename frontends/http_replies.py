"""Reads a request's body from HTTP, and writes its reply there."""

import asyncio
from contextlib import nullcontext
from functools import partial
from typing import Protocol

import msgspec
from aiohttp import web

from .api_error import ApiError
from .replies import Json
from .run import Run
from .text_workers import TextWorkers

MAX_BODY_BYTES = 16 << 20
BODY_SECONDS = 120.0
ENGINE_HEADER = "x-hostless-engine"
STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx holds the tokens back
}


class Sendable(Protocol):
    """A route's reply. `replies.Reply` says what each member means."""

    run: Run
    behind: bool
    done: bool

    def whole(self) -> Json: ...
    def is_long(self) -> bool: ...
    def opening_events(self) -> bytes: ...
    def events(self) -> bytes: ...


class EventStream(web.StreamResponse):
    """Its headers go out with its first write, which spares the client a wake-up."""

    _send_headers_immediately = False  # an aiohttp that lacks this sends them on their own


async def read_body(request: web.Request) -> bytes:
    try:
        # A short body has come with its headers, and needs no timer.
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(BODY_SECONDS):
            body = request["body"] = await request.read()  # kept for its log line
            return body
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, f"The request body is over {MAX_BODY_BYTES >> 20} MiB.") from None
    except web.RequestPayloadError:
        raise ApiError(400, "The request body is not encoded as its headers say.") from None
    except TimeoutError:
        raise ApiError(408, f"The request body did not come within {BODY_SECONDS:g} s.") from None


async def send_whole(request: web.Request, reply: Sendable, workers: TextWorkers) -> web.Response:
    def encoded() -> bytes:
        return msgspec.json.encode(reply.whole())

    body = await workers.run(encoded) if reply.is_long() else encoded()
    response = web.Response(body=body, content_type="application/json")
    response.headers[ENGINE_HEADER] = str(reply.run.engine)
    await response.prepare(request)
    await response.write_eof()
    return response


async def send_stream(request: web.Request, reply: Sendable) -> web.StreamResponse:
    run = reply.run
    response = EventStream(headers=STREAM_HEADERS | {ENGINE_HEADER: str(run.engine)})
    await response.prepare(request)
    if request.transport and response.headers.get("Transfer-Encoding") == "chunked":
        run.bell.stand_in = partial(_write_at_once, reply, request.transport)
    try:
        events = reply.opening_events() + reply.events()
        while not reply.done:
            # Asked for before the write, which may wait, so that no token is overlooked.
            news = None if reply.behind else run.news()
            await response.write(events)  # even if there are none, for the headers
            # A backlog goes out in turns with the other streams.
            await (news or asyncio.sleep(0))
            events = reply.events()
    finally:
        run.bell.stand_in = None
    await response.write_eof(events)
    return response


def _write_at_once(reply: Sendable, transport: asyncio.Transport) -> bool:
    """The usual token needs no task. The end, a backlog and a slow client are left to that."""
    if reply.run.ended or transport.is_closing() or transport.get_write_buffer_size():
        return False
    if events := reply.events():
        transport.write(b"%x\r\n%b\r\n" % (len(events), events))
    return not reply.behind
