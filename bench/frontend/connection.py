"""A kept-alive HTTP connection that only notes what came and when, and reads it afterwards.

The client shares the server's cores, so it does as little as it can while the clock runs.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast
from urllib.parse import urlsplit

import msgspec

from ...nic.address import LOOPBACK
from ..client import CHAT_COMPLETIONS
from ..reply import Reply, RequestFailedError, one_line
from ..servers import Server
from ..sse import EventParser

REPLY_TIMEOUT_S = 120.0
_OK = b"HTTP/1.1 200 "
_LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass(frozen=True)
class Recording:
    reply: Reply
    writes: list[bytes]  # of the server: each is one chunk of HTTP


class Connection(asyncio.Protocol):
    """For one request at a time."""

    def __init__(self) -> None:
        self._reads: list[tuple[float, bytes]] = []
        self._tail = b""
        self._sent_at = 0.0
        loop = asyncio.get_running_loop()
        self.begun: asyncio.Future[None] = loop.create_future()  # or ended, as a failure may
        self.ended: asyncio.Future[None] = loop.create_future()

    @classmethod
    async def to(cls, server: Server) -> Self:
        url = urlsplit(server.client.root)
        _, connection = await asyncio.get_running_loop().create_connection(
            cls, LOOPBACK, url.port or 80
        )
        return connection

    def send(self, body: Mapping[str, object]) -> None:
        data = msgspec.json.encode(body)
        head = (
            f"POST {CHAT_COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
        )
        request = head.encode() + data
        loop = asyncio.get_running_loop()
        self._reads, self._tail = [], b""
        self.begun, self.ended = loop.create_future(), loop.create_future()
        self._sent_at = time.perf_counter()
        self._transport.write(request)

    async def exchange(self, body: Mapping[str, object]) -> Recording:
        self.send(body)
        await asyncio.wait([self.ended], timeout=REPLY_TIMEOUT_S)
        return self.recording()

    def recording(self) -> Recording:
        """Of what has come so far. A failure is noted in its reply."""
        recording = Recording(Reply(sent_at=self._sent_at), [])
        try:
            self._read_into(recording)
        except RequestFailedError as error:
            recording.reply.failure = str(error)
        return recording

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reads.append((time.perf_counter(), data))
        self._tail = (self._tail + data)[-len(_LAST_CHUNK) :]
        if not self.begun.done():
            self.begun.set_result(None)
            if not data.startswith(_OK[: len(data)]):
                self._end()
        if self._tail == _LAST_CHUNK:
            self._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _end(self) -> None:
        for news in (self.begun, self.ended):
            if not news.done():
                news.set_result(None)

    def _read_into(self, recording: Recording) -> None:
        whole = b"".join(data for _, data in self._reads)
        if not whole.startswith(_OK):
            raise RequestFailedError(one_line(whole.decode(errors="replace")) or "no answer came")
        parser, arrived = EventParser(), 0
        at = whole.find(b"\r\n\r\n") + 4
        for now, data in self._reads:
            arrived += len(data)
            while (start := whole.find(b"\r\n", at, arrived) + 2) > at:
                end = start + int(whole[at:start], 16)
                if end > arrived:
                    break
                if end == start:
                    recording.reply.ended_at = now
                    return
                recording.writes.append(whole[start:end])
                for event in parser.feed(recording.writes[-1]):
                    if event.data != b"[DONE]":
                        recording.reply.take(event, now)
                at = end + 2
        if self.ended.done():
            raise RequestFailedError("the stream was cut short")
