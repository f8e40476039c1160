"""Asks the etcd on this machine for /health."""

import http.client
from contextlib import closing

from ...nic.address import LOOPBACK, Address

ANSWER_SECONDS = 5.0
LONGEST_COMPLAINT = 300
WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


def complaint(listener: Address) -> str | None:
    """None if it is healthy."""
    host = WILDCARDS.get(listener.host, listener.host)
    connection = http.client.HTTPConnection(host, listener.port, ANSWER_SECONDS)
    try:
        with closing(connection):
            connection.request("GET", "/health")
            reply = connection.getresponse()
            body = reply.read(LONGEST_COMPLAINT).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return str(error) or type(error).__name__
    return None if reply.status == http.HTTPStatus.OK else f"HTTP {reply.status}: {body}"
