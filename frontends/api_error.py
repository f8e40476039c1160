"""A failed request, in the shape that OpenAI's clients expect."""

from collections.abc import Iterable
from typing import Any

from ..errors import HostlessError

_TYPES = {404: "not_found_error", 429: "rate_limit_error"}


class ApiError(HostlessError):
    """Fails one request. `param` is the field at fault, which the message names too."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {
                "message": str(self),
                "type": _TYPES.get(self.status, kind),
                "param": self.param,
                "code": self.code,
            }
        }


def bad_field(param: str, complaint: str, *, code: str | None = None) -> ApiError:
    return ApiError(400, f"`{param}` {complaint}", param=param, code=code)


def no_such_model(name: str, served: Iterable[str]) -> ApiError:
    message = f"`model` is {quoted(name)}, but this server has only {', '.join(map(repr, served))}."
    return ApiError(404, message, param="model", code="model_not_found")


def shutting_down() -> ApiError:
    return ApiError(503, "The server is shutting down: send the request again.", code="draining")


def quoted(text: str) -> str:
    """A user's text, cut short and escaped to fit in a one-line message."""
    return repr(text if len(text) <= 100 else text[:100] + "...")
