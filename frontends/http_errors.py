"""Gives every failure, aiohttp's own included, an OpenAI-shaped response."""

import logging

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from .api_error import ApiError, quoted

log = logging.getLogger(__name__)

CLIENT_LEFT = 499  # nginx's status for it, which only logs and metrics ever see

_ROUTES = (
    "/v1/chat/completions, /v1/completions, /v1/responses, /v1/models, /tokenize, /detokenize, "
    "/health and /metrics"
)


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


@web.middleware
async def shape_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error_response(request, error)
    except web.HTTPMethodNotAllowed as refusal:
        allowed = ", ".join(sorted(refusal.allowed_methods))
        message = f"{quoted(request.path)} does not take {request.method}: use {allowed}."
        response = error_response(request, ApiError(405, message))
        response.headers["Allow"] = allowed
        return response
    except web.HTTPNotFound:
        message = f"There is no route {quoted(request.path)}. The routes are {_ROUTES}."
        return error_response(request, ApiError(404, message))
    except ConnectionError:
        return web.Response(status=CLIENT_LEFT)
    except Exception:
        if request.writer.output_size:
            raise  # too late for a status: aiohttp logs it and breaks the connection
        log.exception("A request failed inside the frontend. id=%s", request.get("id"))
        return error_response(request, ApiError(500, "The frontend failed: its log has the cause."))


def error_response(request: web.Request, error: ApiError) -> web.Response:
    request["error"] = error  # for its log line
    response = json_response(error.body(), error.status)
    if error.status == 429:
        response.headers["Retry-After"] = "1"
    elif error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
