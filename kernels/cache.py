"""Compiled code on disk. A cache that is damaged, full or read-only costs time and nothing else."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..nic.user_folders import cache_home

log = logging.getLogger(__name__)

CHECKSUM_BYTES = 32


def folder() -> Path:
    return cache_home() / "kernels"


def fetch(key_parts: Iterable[str | bytes]) -> bytes | None:
    key = _key(key_parts)
    try:
        stored = (folder() / key).read_bytes()
    except OSError:
        return None
    data = stored[CHECKSUM_BYTES:]
    return data if stored[:CHECKSUM_BYTES] == _checksum(key, data) else None


def store(key_parts: Iterable[str | bytes], data: bytes) -> None:
    """Readers see all of it or none. The checksum stands in for a flush to disk."""
    key = _key(key_parts)
    draft = folder() / f".{uuid.uuid4().hex}"
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, data) + data)
        draft.replace(draft.with_name(key))
    except OSError as error:
        _warn_once(draft.parent, error.strerror)
    finally:
        with suppress(OSError):
            draft.unlink()


def _key(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(os.fsencode(part)).digest())
    return digest.hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


@cache
def _warn_once(place: Path, cause: str | None) -> None:
    log.warning(
        "Cannot keep compiled kernels in %s (%s), so the next start compiles them again. "
        "Set XDG_CACHE_HOME to a folder that can be written.",
        place,
        cause,
    )
