"""The HTTP routes, and the life of a request from its body to its last byte."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from .api_error import ApiError, no_such_model, shutting_down
from .chat_reply import ChatReply
from .completion_reply import CompletionReply
from .http_errors import json_response, shape_errors
from .http_replies import MAX_BODY_BYTES, read_body, send_stream, send_whole
from .jobs import Job
from .metrics.route import Metrics
from .models.catalog import Catalog
from .open_requests import OpenRequests
from .replies import Reply
from .responses.route import respond
from .service import Derived, Service

Answer = Callable[[web.Request, Service, bytes | Derived], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._metrics = Metrics(catalog)
        self._open = OpenRequests()
        self.drain = self._open.drain
        self._started = int(time.time())

    def application(self) -> web.Application:
        app = web.Application(middlewares=[shape_errors], client_max_size=MAX_BODY_BYTES)
        answers: dict[str, Answer] = {
            "/v1/chat/completions": _chat,
            "/v1/completions": _completion,
            "/v1/responses": respond,
            "/tokenize": _tokenize,
            "/detokenize": _detokenize,
        }
        for slash in ("", "/"):
            for path, answer in answers.items():
                app.router.add_post(f"{path}{slash}", partial(self._post, answer))
            app.router.add_get(f"/v1/models{slash}", self._models)
            app.router.add_get(f"/health{slash}", self._health)
        app.router.add_get("/v1/models/{name:.+}", self._model)
        self._metrics.add_to(app)
        return app

    def close(self) -> None:
        """Fails every request that is still running."""
        self._open.stopping = True
        self._catalog.end_requests()

    async def _health(self, request: web.Request) -> web.Response:
        if self._open.stopping:
            raise shutting_down()
        if problem := self._catalog.problem():
            raise ApiError(503, problem)
        return json_response({"status": "ok"})

    async def _models(self, request: web.Request) -> web.Response:
        cards = [self._model_card(name) for name in self._catalog.by_name]
        return json_response({"object": "list", "data": cards})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in self._catalog.by_name:
            raise no_such_model(name, self._catalog.by_name)
        return json_response(self._model_card(name))

    def _model_card(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "hostless",
            "max_model_len": self._catalog.by_name[name].fleet.limits().max_model_len,
        }

    async def _post(self, answer: Answer, request: web.Request) -> web.StreamResponse:
        with self._open:
            model, body = await self._catalog.choose(await read_body(request))
            if len(self._catalog.models) > 1:
                request["model"] = model.names[0]  # for its log line
            return await answer(request, model.service, body)


async def _tokenize(_: web.Request, service: Service, body: bytes | Derived) -> web.Response:
    return web.Response(body=await service.tokenize(body), content_type="application/json")


async def _detokenize(_: web.Request, service: Service, body: bytes | Derived) -> web.Response:
    return web.Response(body=await service.detokenize(body), content_type="application/json")


async def _chat(
    request: web.Request, service: Service, body: bytes | Derived
) -> web.StreamResponse:
    job = await service.chat(body, request.get("tenant", ""))
    return await _generate(request, service, job, ChatReply)


async def _completion(
    request: web.Request, service: Service, body: bytes | Derived
) -> web.StreamResponse:
    job = await service.completion(body, request.get("tenant", ""))
    return await _generate(request, service, job, CompletionReply)


async def _generate(
    request: web.Request, service: Service, job: Job, reply_type: type[Reply]
) -> web.StreamResponse:
    # A client that leaves cancels this task, and so its run.
    with service.start(job) as run:
        request["run"] = run
        reply = reply_type(run, service.vocabulary)
        # No header goes out before the engine has spoken, so a refusal keeps its status.
        await run.begun()
        if job.stream:
            return await send_stream(request, reply)
        return await send_whole(request, reply, service.workers)
