"""Asks a server on this machine for /health, which etcd and a frontend both answer with no key."""

import http.client
import ssl
from contextlib import closing

from ...nic.address import LOOPBACK, Address

ANSWER_SECONDS = 5.0
LONGEST_COMPLAINT = 300
WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


def complaint(listener: Address, *, tls: bool = False) -> str | None:
    """None if it is healthy."""
    host = WILDCARDS.get(listener.host, listener.host)
    connection = http.client.HTTPConnection(host, listener.port, ANSWER_SECONDS)
    if tls:  # nothing secret is sent, and the certificate is for the name that clients use
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            host, listener.port, timeout=ANSWER_SECONDS, context=context
        )
    try:
        with closing(connection):
            connection.request("GET", "/health")
            reply = connection.getresponse()
            body = reply.read(LONGEST_COMPLAINT).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return str(error) or type(error).__name__
    return None if reply.status == http.HTTPStatus.OK else f"HTTP {reply.status}: {body}"
