"""Checks a request's API key, and names its tenant."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from ..api_error import ApiError

_INDEX_BYTES = 16


class Holder(NamedTuple):
    tenant: str  # from the key alone, so every worker and frontend agrees, in every run
    number: int  # the key's place among those given, from 1: for the log


class ApiKeys:
    """Keys meet only as digests under a random secret, so timing says nothing of them."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._hasher = hashlib.blake2s(key=secrets.token_bytes(32))
        self._holders: dict[bytes, tuple[bytes, Holder]] = {}
        for number, key in enumerate(keys, 1):
            digest = self._digest(key)
            self._holders.setdefault(
                digest[:_INDEX_BYTES], (digest, Holder(tenant_of(key), number))
            )

    def holder(self, authorization: str) -> Holder:
        """Raises a 401 unless that header bears one of the keys."""
        scheme, _, key = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not key:
            raise _refusal("This server needs an API key: send `Authorization: Bearer KEY`.")
        digest = self._digest(key.lstrip())
        known = self._holders.get(digest[:_INDEX_BYTES])
        if known is None or not hmac.compare_digest(known[0], digest):
            raise _refusal("The API key is not one of this server's: ask its operator for one.")
        return known[1]

    def _digest(self, key: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(_as_sent(key))
        return hasher.digest()


def tenant_of(key: str) -> str:
    """Tagged and of one length, so that no `cache_salt`, alone or after it, can give another's."""
    return "key:" + hashlib.sha256(b"hostless tenant " + _as_sent(key)).hexdigest()[:32]


def _as_sent(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def _refusal(message: str) -> ApiError:
    return ApiError(401, message, code="invalid_api_key")
