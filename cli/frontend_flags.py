"""The flags of `serve` and `frontend`. server_settings.py reads the files that they name."""

import argparse
import re

from ..frontends.settings import DEFAULT_METRICS_PREFIX
from ..gpu_runtime.options import MOST_FRONTENDS
from ..nic.address import LOOPBACK
from .arguments import count, seconds

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
_HTTP_TOKEN = re.compile(r"[\w!#$%&*+.^`|~-]+", re.ASCII)


def add_frontend_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("frontend").add_argument
    add("--host", default=LOOPBACK, help="to serve HTTP on (default: %(default)s)")
    add("--port", type=count(0, 65535), default=8000, metavar="N", help="(default: %(default)s)")
    add(
        "--workers",
        "--api-server-count",
        type=count(1, MOST_FRONTENDS),
        default=1,
        metavar="N",
        help="frontend processes on that port (default: %(default)s)",
    )
    add(
        "--max-queued-requests",
        type=count(1, 2**31),
        metavar="N",
        help="choices that may await their first token; more get 429 (default: no such limit)",
    )
    add(
        "--device-timeout",
        type=seconds(1),
        default=30.0,
        metavar="SECONDS",
        help="without a finished step, after which /health is 503 (default: %(default)g)",
    )
    add(
        "--chat-template",
        metavar="FILE",
        help="a Jinja template, or its text, in place of the model's",
    )
    add(
        "--metrics-prefix",
        type=metrics_prefix,
        default=DEFAULT_METRICS_PREFIX,
        metavar="PREFIX",
        help="of the names in /metrics; vllm suits existing dashboards (default: %(default)s)",
    )
    add(
        "--enable-log-requests",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="log a line for each request: its id, status, tokens and times (default: off)",
    )
    add(
        "--max-log-len",
        type=count(0, 2**24),
        default=0,
        metavar="N",
        help="characters of the request's body, prompt and all, in that line (default: 0)",
    )
    _add_access_flags(parser)


def _add_access_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("access").add_argument
    add(
        "--api-key",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY",
        help="that requests must bear; each has its own prefix cache (default: $HOSTLESS_API_KEY, "
        "or else none is needed)",
    )
    add(
        "--api-key-file",
        action="append",
        default=[],
        metavar="FILE",
        help="with a key on each line; unlike --api-key, it does not show in `ps`",
    )
    add("--ssl-certfile", metavar="FILE", help="serve HTTPS, with this PEM certificate chain")
    add("--ssl-keyfile", metavar="FILE", help="its private key, unless that file holds it too")
    add("--ssl-ca-certs", metavar="FILE", help="the authorities that sign clients' certificates")
    add(
        "--ssl-cert-reqs",
        type=count(0, 2),
        metavar="N",
        help="a client's certificate is 0 ignored, 1 optional or 2 required (default: 2 with "
        "--ssl-ca-certs)",
    )
    for kind, parse, meaning in [
        ("origins", origins, "whose pages may call the API from a browser, or * (default: none)"),
        ("methods", http_names, "that those pages may use (default: any)"),
        ("headers", http_names, "that those pages may send (default: any)"),
    ]:
        add(f"--allowed-{kind}", type=parse, action="extend", metavar="LIST", help=meaning)
    add(
        "--allow-credentials",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="let those pages send cookies and client certificates (default: off)",
    )


def metrics_prefix(text: str) -> str:
    prefix = text.strip().removesuffix(":")
    if not re.fullmatch(r"[a-zA-Z_]\w*", prefix, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is no name of letters, digits and underscores")
    return prefix


def origins(text: str) -> list[str]:
    """Each as a browser writes it."""
    found = []
    for item in _items(text):
        origin = item.lower().rstrip("/")
        if origin not in ("*", "null") and not _ORIGIN.fullmatch(origin):
            raise argparse.ArgumentTypeError(
                f"{item!r} is neither * nor a scheme and host, such as https://example.com:8443"
            )
        usual_port = {"http": ":80", "https": ":443"}.get(origin.partition(":")[0], "")
        found.append(origin.removesuffix(usual_port))
    return found


def http_names(text: str) -> list[str]:
    names = _items(text)
    for name in names:
        if not _HTTP_TOKEN.fullmatch(name):
            raise argparse.ArgumentTypeError(f"{name!r} is no name of a method or header")
    return names


def _items(text: str) -> list[str]:
    """From a list with commas, or one in JSON as vLLM takes it, even if a shell ate its quotes."""
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1]
    return [item.strip("\"'") for item in inner.replace(",", " ").split()]
