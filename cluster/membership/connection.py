"""Calls to etcd's JSON gateway, at whichever of its endpoints answers."""

import json
import logging
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import requests
from etcd3gw.client import Etcd3Client
from etcd3gw.exceptions import (
    ConnectionFailedError,
    ConnectionTimeoutError,
    Etcd3Exception,
    InternalServerError,
)

from ...errors import HostlessError
from .credentials import Credentials
from .location import Endpoint, EtcdLocation

log = logging.getLogger(__name__)

CALL_SECONDS = 3.0
RETRY_SECONDS = 0.5
LONGEST_REASON = 200
MOST_COMPLAINTS = 8  # in one outage
# The last four come of an answer that has another shape than etcd's.
FAILURES = (Etcd3Exception, OSError, ValueError, LookupError, TypeError, AttributeError)
NO_ANSWER = "it does not answer"

T = TypeVar("T")


class OutageError(Exception):
    """No endpoint did what was asked. The log has been told."""


class Connection:
    """For one thread. Its calls block, for at most a few times CALL_SECONDS at each endpoint."""

    def __init__(self, location: EtcdLocation, credentials: Credentials, meanwhile: str) -> None:
        """`meanwhile` tells the log what an outage means."""
        self._location, self._credentials, self._meanwhile = location, credentials, meanwhile
        self._clients = deque(_client(endpoint, credentials) for endpoint in location.endpoints)
        self._complaints: set[str] = set()

    @property
    def client(self) -> Etcd3Client:
        """That of the endpoint that answered last."""
        return self._clients[0]

    @property
    def is_down(self) -> bool:
        return bool(self._complaints)

    def call(self, work: Callable[[Etcd3Client], T]) -> T:
        """`work` may run several times, and may be cut short each time."""
        reasons = []
        for _ in range(len(self._clients)):
            try:
                result = self._call_logged_in(work)
            except FAILURES as error:
                reasons.append(_reason(error))
                self.client.session.close()
                self._clients.rotate(-1)
                continue
            if self._complaints:
                self._complaints.clear()
                log.info("etcd at %s answers again", self._location)
            return result
        self._complain(next((each for each in reasons if each != NO_ANSWER), NO_ANSWER))
        raise OutageError

    def close(self) -> None:
        for client in self._clients:
            client.session.close()

    def _call_logged_in(self, work: Callable[[Etcd3Client], T]) -> T:
        client, headers = self.client, self.client.session.headers
        if "Authorization" in headers:
            try:
                return work(client)
            except Etcd3Exception as error:
                del headers["Authorization"]  # tokens expire, and a restart voids them
                if _reason(error) == NO_ANSWER:
                    raise
        if self._credentials.user:
            login = {"name": self._credentials.user, "password": self._credentials.password}
            try:
                answer = client.post(client.get_url("auth/authenticate"), json=login)
                headers["Authorization"] = answer["token"]
            except Etcd3Exception as error:
                if "authentication is not enabled" not in str(error.detail_text):
                    raise
        return work(client)

    def _complain(self, reason: str) -> None:
        if reason not in self._complaints and len(self._complaints) < MOST_COMPLAINTS:
            self._complaints.add(reason)
            log.warning("Cannot use etcd at %s: %s. %s", self._location, reason, self._meanwhile)


def _client(endpoint: Endpoint, credentials: Credentials) -> Etcd3Client:
    session = requests.Session()
    session.trust_env = False  # a proxy for downloads is no way into the cluster
    session.max_redirects = 0
    session.verify = credentials.authority or ssl.get_default_verify_paths().cafile or True
    if credentials.certificate:
        session.cert = (credentials.certificate, credentials.private_key or credentials.certificate)
    # A member that is cut off from the others then fails at once, and ends its watches.
    session.headers["Grpc-Metadata-Hasleader"] = "true"
    scheme = endpoint.scheme or credentials.default_scheme
    host, port = endpoint.address
    return Etcd3Client(host, port, scheme, timeout=CALL_SECONDS, api_path="/v3/", session=session)


def _reason(error: BaseException) -> str:
    """The same for all that waiting may mend, so that an outage is told of once."""
    causes = [error]
    while cause := causes[-1].__context__:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message}); see ETCDCTL_CACERT"
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            return f"TLS failed ({cause.reason}); check the scheme, ETCDCTL_CERT and ETCDCTL_KEY"
    if isinstance(error, ConnectionFailedError | ConnectionTimeoutError | InternalServerError):
        return NO_ANSWER
    if isinstance(error, Etcd3Exception):
        text = str(error.detail_text)
        with suppress(ValueError, LookupError, TypeError):
            text = str(json.loads(text)["message"])
        return f"it says '{HostlessError(text.strip()[:LONGEST_REASON]).one_line()}'"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return NO_ANSWER
    return "what answers there is not etcd 3.4 or later"
