"""What every request passes on its way to a route: its id, CORS, its key and its log line.

It sets `request["id"]`, and with API keys `request["tenant"]`.
"""

import asyncio
import os
import re
import time
import warnings

from aiohttp import web
from aiohttp.typedefs import Handler

from ..api_error import ApiError
from ..http_errors import CLIENT_LEFT, error_response
from ..settings import ServerSettings
from .cors import Cors
from .keys import ApiKeys
from .request_log import log_request

ID_HEADER = "X-Request-Id"
# Probes and scrapers call these, often and with no key. Any other path needs one.
OPEN_PATHS = frozenset({"/health", "/health/", "/metrics", "/metrics/"})

_SANE_ID = re.compile(r"[A-Za-z0-9._:+/=@-]{1,128}")


class Gate:
    def __init__(self, settings: ServerSettings) -> None:
        self._keys = ApiKeys(settings.api_keys) if settings.api_keys else None
        self._cors = Cors(settings) if settings.allowed_origins else None
        self._settings = settings

    def add_to(self, app: web.Application) -> None:
        # The keys that it recommends came with aiohttp 3.14, and older ones must work too.
        warnings.filterwarnings("ignore", "It is recommended to use web.RequestKey")
        logs = self._settings.enable_log_requests
        app.middlewares.insert(0, self._admit_and_log if logs else self._admit)
        app.on_response_prepare.append(self._add_headers)

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        request["id"] = _id_of(request)
        try:
            if self._cors and self._cors.is_preflight(request):
                return self._cors.preflight(request)
            if self._keys and request.path not in OPEN_PATHS:
                holder = self._keys.holder(request.headers.get("Authorization", ""))
                request["tenant"], request["key_number"] = holder
        except ApiError as error:
            return error_response(request, error)
        return await handler(request)

    @web.middleware
    async def _admit_and_log(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        arrived, status = time.monotonic(), 500
        try:
            response = await self._admit(request, handler)
            status = response.status
            return response
        except asyncio.CancelledError:
            status = CLIENT_LEFT
            raise
        finally:
            if status != 200 or request.path not in OPEN_PATHS:
                log_request(request, status, arrived, self._settings.max_log_len)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """aiohttp calls this for streams too, and for what it refuses before any middleware."""
        response.headers[ID_HEADER] = request.get("id") or _id_of(request)
        if self._cors:
            self._cors.add_headers(request, response)


def _id_of(request: web.Request) -> str:
    given = request.headers.get(ID_HEADER)
    return given if given and _SANE_ID.fullmatch(given) else os.urandom(16).hex()
