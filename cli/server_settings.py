"""Turns the frontend's flags into its settings, so that a bad one shows before the model loads."""

import argparse
import logging
import os

from ..errors import HostlessError
from ..frontends.access.tls import TlsFiles
from ..frontends.settings import ServerSettings
from .api_keys import gather_keys

log = logging.getLogger(__name__)

_CERTIFICATE_REQUIRED = 2


def server_settings(args: argparse.Namespace) -> ServerSettings:
    _check_cors(args)
    if args.max_log_len and not args.enable_log_requests:
        log.warning("--max-log-len has no effect without --enable-log-requests")
    return ServerSettings(
        served_model_name=args.served_model_name,
        chat_template=_chat_template(args.chat_template),
        metrics_prefix=args.metrics_prefix,
        max_queued_requests=args.max_queued_requests,
        shutdown_timeout=args.shutdown_timeout,
        api_keys=gather_keys(args.api_key, args.api_key_file),
        allowed_origins=args.allowed_origins or (),
        allowed_methods=("*",) if args.allowed_methods is None else args.allowed_methods,
        allowed_headers=("*",) if args.allowed_headers is None else args.allowed_headers,
        allow_credentials=args.allow_credentials,
        enable_log_requests=args.enable_log_requests,
        max_log_len=args.max_log_len,
    )


def tls_files(args: argparse.Namespace) -> TlsFiles | None:
    """None for plain HTTP, which no mistake in these flags may lead to."""
    paths = {name: getattr(args, f"ssl_{name}") for name in ("certfile", "keyfile", "ca_certs")}
    given = {name: os.path.expanduser(path) for name, path in paths.items() if path is not None}
    if not given and not args.ssl_cert_reqs:
        return None
    for name, path in given.items():
        if not path:
            raise HostlessError(f"--ssl-{name.replace('_', '-')} is empty; give it a file.")
    if "certfile" not in given:
        raise HostlessError("The other --ssl flags need a certificate; add --ssl-certfile.")
    cert_reqs = args.ssl_cert_reqs
    if cert_reqs is None:
        cert_reqs = _CERTIFICATE_REQUIRED if "ca_certs" in given else 0
    elif cert_reqs and "ca_certs" not in given:
        raise HostlessError("--ssl-cert-reqs needs an authority to trust; add --ssl-ca-certs.")
    files = TlsFiles(**given, cert_reqs=cert_reqs)
    files.context()
    return files


def _check_cors(args: argparse.Namespace) -> None:
    if args.allow_credentials and "*" in (args.allowed_origins or ()):
        raise HostlessError(
            "--allow-credentials would let any site's page act as its visitor; name the "
            "--allowed-origins in place of *."
        )
    refined = args.allow_credentials or args.allowed_methods or args.allowed_headers
    if refined and not args.allowed_origins:
        log.warning("CORS is off, and its other flags have no effect, without --allowed-origins")


def _chat_template(value: str | None) -> str | None:
    if value is None:
        return None
    from ..frontends.template_source import read_template  # Jinja would delay the engine's start

    return read_template(value)
