"""The HTTP routes, and the life of a request from its body to its last byte."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from .api_error import ApiError, shutting_down
from .chat_reply import ChatReply
from .completion_reply import CompletionReply
from .fleet.fleet import Fleet
from .http_errors import json_response, shape_errors
from .http_replies import MAX_BODY_BYTES, read_body, send_stream, send_whole
from .jobs import Job
from .metrics.route import Metrics
from .replies import Reply
from .responses.route import respond
from .service import Service
from .settings import ServerSettings
from .workers.board import Board


class Routes:
    def __init__(self, fleet: Fleet, settings: ServerSettings, board: Board | None = None) -> None:
        self._metrics = Metrics(fleet, settings, board)
        self.service = Service(fleet, settings, board, self._metrics.observer)
        self.drain = self.service.drain
        self.close = self.service.close
        self._started = int(time.time())

    def application(self) -> web.Application:
        app = web.Application(middlewares=[shape_errors], client_max_size=MAX_BODY_BYTES)
        for slash in ("", "/"):
            app.router.add_post(f"/v1/chat/completions{slash}", self._chat)
            app.router.add_post(f"/v1/completions{slash}", self._completion)
            app.router.add_post(f"/v1/responses{slash}", partial(respond, self.service))
            app.router.add_post(f"/tokenize{slash}", self._tokenize)
            app.router.add_post(f"/detokenize{slash}", self._detokenize)
            app.router.add_get(f"/v1/models{slash}", self._models)
            app.router.add_get(f"/health{slash}", self._health)
        app.router.add_get("/v1/models/{name:.+}", self._model)
        self._metrics.add_to(app)
        return app

    async def _health(self, request: web.Request) -> web.Response:
        if self.service.stopping:
            raise shutting_down()
        if problem := self.service.fleet.problem():
            raise ApiError(503, problem)
        return json_response({"status": "ok"})

    async def _models(self, request: web.Request) -> web.Response:
        cards = [self._model_card(name) for name in self.service.model_names]
        return json_response({"object": "list", "data": cards})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        self.service.check_model(name)
        return json_response(self._model_card(name))

    def _model_card(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "hostless",
            "max_model_len": self.service.fleet.limits().max_model_len,
        }

    async def _tokenize(self, request: web.Request) -> web.Response:
        return await self._look_up(request, self.service.tokenize)

    async def _detokenize(self, request: web.Request) -> web.Response:
        return await self._look_up(request, self.service.detokenize)

    async def _look_up(
        self, request: web.Request, answer: Callable[[bytes], Awaitable[bytes]]
    ) -> web.Response:
        with self.service.open_request():
            body = await answer(await read_body(request))
        return web.Response(body=body, content_type="application/json")

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        return await self._generate(request, self.service.chat, ChatReply)

    async def _completion(self, request: web.Request) -> web.StreamResponse:
        return await self._generate(request, self.service.completion, CompletionReply)

    async def _generate(
        self,
        request: web.Request,
        build: Callable[[bytes, str], Awaitable[Job]],
        reply_type: type[Reply],
    ) -> web.StreamResponse:
        service = self.service
        with service.open_request():
            job = await build(await read_body(request), request.get("tenant", ""))
            # A client that leaves cancels this task, and so its run.
            with service.start(job) as run:
                request["run"] = run
                reply = reply_type(run, service.vocabulary)
                # No header goes out before the engine has spoken, so a refusal keeps its status.
                await run.begun()
                if job.stream:
                    return await send_stream(request, reply)
                return await send_whole(request, reply, service.workers)
