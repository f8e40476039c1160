"""A frontend's settings. Each field is named after the flag that sets it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

DEFAULT_METRICS_PREFIX = "hostless"


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    served_model_name: Sequence[str] = ()  # with none, the engine's name for it
    chat_template: str | None = None  # the text of one, to use in place of the model's
    metrics_prefix: str = DEFAULT_METRICS_PREFIX  # without the colon
    max_queued_requests: int | None = None
    shutdown_timeout: float = 30.0

    api_keys: Sequence[str] = field(default=(), repr=False)  # with none, anyone is served
    allowed_origins: Sequence[str] = ()  # with none, CORS is off
    allowed_methods: Sequence[str] = ("*",)
    allowed_headers: Sequence[str] = ("*",)
    allow_credentials: bool = False

    enable_log_requests: bool = False
    max_log_len: int = 0  # characters of a request's body that its log line shows
