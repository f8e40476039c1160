"""A lean streaming client for OpenAI-compatible servers."""

import asyncio
import os
import ssl
import time
from collections.abc import Mapping
from typing import Self
from urllib.parse import urlsplit

import aiohttp
import msgspec

from ..errors import HostlessError
from .reply import Reply, RequestFailedError, error_message, one_line
from .sse import MAX_EVENT_BYTES, EventParser, EventTooLargeError

COMPLETIONS = "/v1/completions"
CHAT_COMPLETIONS = "/v1/chat/completions"
MODELS = "/v1/models"
LOOKUP_TIMEOUT_S = 10.0
MAX_BODY_BYTES = 16 << 20


def split_url(typed: str) -> tuple[str, str | None]:
    """The server's root, and the endpoint if the URL went on to name one."""
    text = typed.strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host = (url.hostname or "").encode("idna")
        valid = url.scheme in ("http", "https") and url.port != 0 and host and not host.isdigit()
    except ValueError:
        valid = False
    if not valid:
        raise HostlessError(f"{typed!r} is not a server's URL; write it like http://127.0.0.1:8000")
    if url.username is not None:
        raise HostlessError("the URL holds a user name; remove it and set OPENAI_API_KEY instead")
    path = url.path.rstrip("/")
    suffix = next((s for s in (COMPLETIONS, CHAT_COMPLETIONS, MODELS) if path.endswith(s)), "/v1")
    root = f"{url.scheme}://{url.netloc}{path.removesuffix(suffix)}"
    return root, suffix if suffix in (COMPLETIONS, CHAT_COMPLETIONS) else None


def request_body(
    endpoint: str, model: str, prompt: str | list[int], max_tokens: int, ignore_eos: bool
) -> dict[str, object]:
    body: dict[str, object] = {
        "model": model,
        "max_tokens": max_tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if endpoint == CHAT_COMPLETIONS:
        body["messages"] = [{"role": "user", "content": prompt}]
    else:
        body["prompt"] = prompt
    if ignore_eos:
        body["ignore_eos"] = True
    return body


class _Model(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[_Model]


class Client:
    """Talks to the server at `root`. No request lasts longer than `timeout_s`."""

    def __init__(self, root: str, timeout_s: float, api_key: str = "") -> None:
        self.root = root
        self._timeout_s = timeout_s
        # llama.cpp drops kept-alive connections, which would fail the next request on them.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        self._session = aiohttp.ClientSession(
            connector=connector, headers=headers, timeout=aiohttp.ClientTimeout(total=None)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str) -> tuple[int, bytes]:
        """The status and body, or HostlessError if the server does not answer."""
        timeout_s = min(LOOKUP_TIMEOUT_S, self._timeout_s)
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.get(self.root + path, allow_redirects=False) as response,
            ):
                return response.status, await _read_body(response)
        except (aiohttp.ClientError, OSError) as error:
            raise HostlessError(
                f"cannot reach {self.root}: {_describe(error, timeout_s)}; "
                "check the URL and that the server is running"
            ) from None

    async def choose_model(
        self, wanted: str | None = None, key_remedy: str = "set OPENAI_API_KEY"
    ) -> str:
        """Checks that the server answers, and gives `wanted` or else its first model."""
        status, body = await self.get(MODELS)
        if wanted:
            return wanted
        if status != 200:
            remedy = key_remedy if status in (401, 403) else "check the URL"
            raise HostlessError(
                f"{self.root}{MODELS} answered HTTP {status} ({error_message(body)}); "
                f"{remedy}, or name the model with --model"
            )
        try:
            return msgspec.json.decode(body, type=_ModelList).data[0].id
        except (ValueError, IndexError):
            raise HostlessError(
                f"{self.root}{MODELS} lists no model; check the URL, or name one with --model"
            ) from None

    async def stream(
        self, endpoint: str, body: Mapping[str, object], reply: Reply | None = None
    ) -> Reply:
        """Sends one request. A failure is recorded in the reply; pass one in to watch it fill."""
        reply = reply or Reply()
        data = msgspec.json.encode(body)
        reply.sent_at = time.perf_counter()
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._session.post(
                    self.root + endpoint, data=data, allow_redirects=False
                ) as response,
            ):
                await _read_stream(response, reply)
        except (RequestFailedError, EventTooLargeError, aiohttp.ClientError, OSError) as error:
            reply.failure = _describe(error, self._timeout_s)
        reply.ended_at = time.perf_counter()
        return reply


async def _read_stream(response: aiohttp.ClientResponse, reply: Reply) -> None:
    if response.status != 200:
        message = error_message(await _read_body(response))
        raise RequestFailedError(f"HTTP {response.status}: {message}")
    parser = EventParser()
    async for received in response.content.iter_any():
        now = time.perf_counter()
        for event in parser.feed(received):
            if event.data.strip() != b"[DONE]":
                reply.take(event, now)
            elif reply.finished or reply.chunk_times:
                return
            else:
                raise RequestFailedError("the stream held no reply")
    if reply.finished:
        return
    if reply.chunk_times or response.content_type == "text/event-stream":
        raise RequestFailedError("the stream was cut short")
    raise RequestFailedError(f"the reply is {one_line(response.content_type)}, not a stream")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) < MAX_BODY_BYTES and (received := await response.content.readany()):
        body += received
    return bytes(body)


def _describe(error: Exception, timeout_s: float) -> str:
    match error:
        case RequestFailedError():
            return str(error)
        case EventTooLargeError():
            return f"an event is larger than {MAX_EVENT_BYTES >> 20} MiB"
        case TimeoutError():
            return f"timed out after {timeout_s:g} s"
        case aiohttp.ClientPayloadError():
            return "the stream was cut short"
        case aiohttp.ServerDisconnectedError():
            return "the server closed the connection"
        case aiohttp.ClientResponseError():
            return "the answer is not valid HTTP"
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return one_line(f"TLS failed: {error.__cause__ or error}")
        case OSError(errno=int(number)):
            # Negative numbers come from the name resolver, which has its own messages.
            return os.strerror(number) if number > 0 else str(error.strerror)
    return one_line(str(error) or type(error).__name__)
