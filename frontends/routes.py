"""The HTTP routes, and the life of a request from its body to its last byte."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiohttp import web

from ..nic.engine_info import Limits
from ..nic.link import LinkDown, QueueFull
from .api_error import ApiError, shutting_down
from .fleet.fleet import Fleet
from .generation import Generation
from .http_errors import json_response, shape_errors
from .jobs import Job, JobBuilder
from .json_body import parse_body
from .metrics import Metrics
from .replies import ChatReply, CompletionReply, Reply
from .text_workers import TextWorkers

MAX_BODY_BYTES = 16 << 20
BODY_SECONDS = 120.0
ENGINE_HEADER = "x-hostless-engine"
_PIECES_PER_WRITE = 64
_INLINE_LOGPROBS = 1024
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx holds the tokens back
}

Build = Callable[[Mapping[str, Any], Limits], Job]


class Routes:
    def __init__(self, fleet: Fleet, model_names: Sequence[str]) -> None:
        self._fleet = fleet
        self._jobs = JobBuilder(fleet.model.text, model_names)
        self._metrics = Metrics(fleet)
        self._workers = TextWorkers()
        self._started = int(time.time())
        self._generations: set[Generation] = set()
        self._open_requests = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._stopping = False
        self._closed = False

    def application(self) -> web.Application:
        app = web.Application(middlewares=[shape_errors], client_max_size=MAX_BODY_BYTES)
        for slash in ("", "/"):
            app.router.add_post(f"/v1/chat/completions{slash}", self._chat)
            app.router.add_post(f"/v1/completions{slash}", self._completion)
            app.router.add_get(f"/v1/models{slash}", self._models)
            app.router.add_get(f"/health{slash}", self._health)
            app.router.add_get(f"/metrics{slash}", self._metrics.scrape)
        app.router.add_get("/v1/models/{name:.+}", self._model)
        return app

    async def drain(self) -> None:
        """Refuses new requests, and returns when the open ones have been answered."""
        self._stopping = True
        await self._idle.wait()

    def close(self) -> None:
        """Fails every request that is still running."""
        self._stopping = self._closed = True
        for generation in self._generations:
            generation.fail(shutting_down())
        self._workers.close()

    async def _health(self, request: web.Request) -> web.Response:
        if self._stopping:
            raise shutting_down()
        if problem := self._fleet.problem():
            raise ApiError(503, problem)
        return json_response({"status": "ok"})

    async def _models(self, request: web.Request) -> web.Response:
        cards = [self._model_card(name) for name in self._jobs.model_names]
        return json_response({"object": "list", "data": cards})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        self._jobs.check_model(name)
        return json_response(self._model_card(name))

    def _model_card(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "hostless",
            "max_model_len": self._fleet.limits().max_model_len,
        }

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        return await self._answer(request, self._jobs.chat, ChatReply)

    async def _completion(self, request: web.Request) -> web.StreamResponse:
        return await self._answer(request, self._jobs.completion, CompletionReply)

    async def _answer(
        self, request: web.Request, build: Build, reply_type: type[Reply]
    ) -> web.StreamResponse:
        if self._stopping:
            raise shutting_down()
        self._open_requests += 1
        self._idle.clear()
        try:
            job = await self._read_job(request, build)
            return await self._generate(request, job, reply_type)
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._idle.set()

    async def _read_job(self, request: web.Request, build: Build) -> Job:
        body = await _read_body(request)
        limits = self._fleet.limits()
        return await self._workers.read(lambda raw: build(parse_body(raw), limits), body)

    async def _generate(
        self, request: web.Request, job: Job, reply_type: type[Reply]
    ) -> web.StreamResponse:
        generation = Generation(job, self._jobs.vocabulary)
        self._start(generation)
        try:
            reply = reply_type(generation, self._jobs.vocabulary)
            # No header goes out before the engine has spoken, so a refusal keeps its status.
            await generation.news()
            if generation.error and not (job.stream and generation.completion_tokens):
                raise generation.error
            return await (_stream(request, reply) if job.stream else self._whole(request, reply))
        finally:
            # A client that leaves cancels this task, and so its request.
            generation.cancel()
            self._generations.remove(generation)

    def _start(self, generation: Generation) -> None:
        if self._closed:
            raise shutting_down()
        try:
            generation.start(self._fleet)
        except QueueFull as error:
            raise ApiError(429, str(error), code="queue_full") from None
        except LinkDown as error:
            raise ApiError(503, str(error), code="link_lost") from None
        self._generations.add(generation)

    async def _whole(self, request: web.Request, reply: Reply) -> web.Response:
        pieces = reply.generation.take()
        alternatives = reply.generation.job.request.sampling.logprobs
        if alternatives is not None and len(pieces) * (alternatives + 1) > _INLINE_LOGPROBS:
            body = await self._workers.run(lambda: reply.whole(pieces))
        else:
            body = reply.whole(pieces)
        response = web.Response(body=body, content_type="application/json")
        response.headers[ENGINE_HEADER] = str(reply.generation.engine)
        await response.prepare(request)
        await response.write_eof()
        return response


async def _read_body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, f"The request body is over {MAX_BODY_BYTES >> 20} MiB.") from None
    except web.RequestPayloadError:
        raise ApiError(400, "The request body is not encoded as its headers say.") from None
    except TimeoutError:
        raise ApiError(408, f"The request body did not come within {BODY_SECONDS:g} s.") from None


async def _stream(request: web.Request, reply: Reply) -> web.StreamResponse:
    generation = reply.generation
    response = web.StreamResponse(headers=_STREAM_HEADERS | {ENGINE_HEADER: str(generation.engine)})
    await response.prepare(request)
    events = reply.opening_events()
    while True:
        events += reply.events(generation.take(_PIECES_PER_WRITE))
        if generation.ended and not generation.has_pieces():
            await response.write_eof(events + reply.closing_events())
            return response
        if events:
            await response.write(events)
            events = b""
        # A backlog goes out in turns with the other streams.
        await (asyncio.sleep(0) if generation.has_pieces() else generation.news())
