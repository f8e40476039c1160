"""A real completion through a frontend of this machine, for each of its models."""

import http.client
import json
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ...errors import HostlessError
from ...frontends.text_files import read_text
from ...nic.address import Address
from .flags import flag, whole_flag
from .health import LONGEST_COMPLAINT, WILDCARDS
from .messages import Duty, Probed

REPLY_SECONDS = 120.0
UNAVAILABLE_SECONDS = 10.0
MODELS_SECONDS = 60.0
POLL_SECONDS = 0.2
LONGEST_REPLY = 2**20


def probe_frontend(duty: Duty, models: Sequence[str]) -> Probed:
    """With no tokens and no error if only a client with a certificate gets in."""
    demand = whole_flag(duty, "ssl-cert-reqs")
    if flag(duty, "ssl-ca-certs") and demand in (None, ssl.CERT_REQUIRED):
        return Probed(duty.name)
    began, tokens = time.monotonic(), 0
    try:
        for model in _await_models(duty, models):
            body = {"model": model, "prompt": "a", "max_tokens": 1, "ignore_eos": True}
            tokens += _ask(duty, "/v1/completions", body)["usage"]["completion_tokens"]
    except HostlessError as error:
        return Probed(duty.name, str(error))
    except (OSError, http.client.HTTPException, ValueError, KeyError) as error:
        return Probed(duty.name, f"It gave no proper answer ({error}); see its log.")
    return Probed(duty.name, tokens=tokens, seconds=time.monotonic() - began)


def _await_models(duty: Duty, wanted: Sequence[str]) -> list[str]:
    """All that it serves. It is ready with its first model, and opens the others after that."""
    renames = any(word.startswith("--served-model-name") for word in duty.arguments)
    deadline = time.monotonic() + MODELS_SECONDS
    while True:
        served = [model["id"] for model in _ask(duty, "/v1/models")["data"]]
        if renames or not (missing := [name for name in wanted if name not in served]):
            return served
        if time.monotonic() > deadline:
            raise HostlessError(
                f"It does not serve {missing[0]!r} after {MODELS_SECONDS:g} s; see its log."
            )
        time.sleep(POLL_SECONDS)


def _ask(duty: Duty, path: str, body: dict[str, Any] | None = None) -> Any:
    headers = {"Content-Type": b"application/json"}
    if key := _api_key(duty):
        headers["Authorization"] = f"Bearer {key}".encode()
    deadline = time.monotonic() + UNAVAILABLE_SECONDS
    while True:
        with closing(_connection(duty)) as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, data, headers)
            reply = connection.getresponse()
            text = reply.read(LONGEST_REPLY).decode(errors="replace")
        if reply.status == http.HTTPStatus.OK:
            return json.loads(text)
        if reply.status != http.HTTPStatus.SERVICE_UNAVAILABLE or time.monotonic() > deadline:
            raise HostlessError(
                f"{path} gave HTTP {reply.status} ({text[:LONGEST_COMPLAINT]}); see its log."
            )
        time.sleep(POLL_SECONDS)


def _connection(duty: Duty) -> http.client.HTTPConnection:
    host, port = Address.parse(next(iter(duty.listens), duty.address))
    host = WILDCARDS.get(host, host)
    if flag(duty, "ssl-certfile") is None:
        return http.client.HTTPConnection(host, port, REPLY_SECONDS)
    # It is this machine's own listener, and the certificate is for the name that clients use.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return http.client.HTTPSConnection(host, port, timeout=REPLY_SECONDS, context=context)


def _api_key(duty: Duty) -> str:
    """The frontend has started, so its keys are well formed."""
    if (path := flag(duty, "api-key-file")) is None:
        return {**os.environ, **duty.env}.get("HOSTLESS_API_KEY", "").strip()
    text = read_text(path, "--api-key-file").replace("\N{BYTE ORDER MARK}", "")
    firsts = (words[0] for line in text.split("\n") if (words := line.split()))
    return next((word for word in firsts if not word.startswith("#")), "")
