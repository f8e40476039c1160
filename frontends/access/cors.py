"""Tells browsers which other sites' pages may call the API."""

from aiohttp import web

from ..api_error import ApiError, quoted
from ..settings import ServerSettings

ANY = "*"
PREFLIGHT_SECONDS = 600  # for which a browser may keep the answer

_EXPOSED = "X-Request-Id, Retry-After, X-Hostless-Engine"
_ASKED_METHOD = "Access-Control-Request-Method"


class Cors:
    def __init__(self, settings: ServerSettings) -> None:
        self._origins = frozenset(settings.allowed_origins)
        self._methods = frozenset(method.upper() for method in settings.allowed_methods)
        # Hardly a call to this API can do without these two.
        names = ("authorization", "content-type", *settings.allowed_headers)
        self._headers = frozenset(name.lower() for name in names)
        self._granted = {"Access-Control-Expose-Headers": _EXPOSED}
        if settings.allow_credentials:
            self._granted["Access-Control-Allow-Credentials"] = "true"

    @staticmethod
    def is_preflight(request: web.Request) -> bool:
        headers = request.headers
        return request.method == "OPTIONS" and "Origin" in headers and _ASKED_METHOD in headers

    def preflight(self, request: web.Request) -> web.Response:
        origin, method = request.headers["Origin"], request.headers[_ASKED_METHOD]
        names = request.headers.get("Access-Control-Request-Headers", "").replace(",", " ").split()
        _require(self._origins, origin, "--allowed-origins")
        _require(self._methods, method, "--allowed-methods")
        for name in names:
            _require(self._headers, name.lower(), "--allowed-headers")
        # They are named, because to a browser "*" covers neither Authorization nor credentials.
        headers = {
            "Access-Control-Allow-Methods": method,
            "Access-Control-Allow-Headers": ", ".join(names),
            "Access-Control-Max-Age": str(PREFLIGHT_SECONDS),
        }
        return web.Response(status=204, headers=headers)

    def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.add("Vary", "Origin")
        origin = request.headers.get("Origin")
        if ANY in self._origins or origin in self._origins:
            response.headers["Access-Control-Allow-Origin"] = (
                origin if origin in self._origins else ANY
            )
            response.headers.update(self._granted)


def _require(allowed: frozenset[str], asked: str, flag: str) -> None:
    sane = asked.isascii() and asked.isprintable()
    if not (sane and (ANY in allowed or asked in allowed)):
        raise ApiError(403, f"{quoted(asked)} is not among the server's {flag}.", code="cors")
