"""Results as JSON."""

import os
from pathlib import Path

import msgspec

from ..errors import HostlessError


def to_json(result: object) -> str:
    return msgspec.json.format(msgspec.json.encode(result)).decode()


def writable_path(typed: str) -> Path:
    """Call this before measuring, so that a mistyped name does not cost the run."""
    path = Path(os.path.expanduser(typed))
    if os.path.isdir(path):
        raise HostlessError(f"{typed!r} is a folder; name a file for the results")
    if not os.path.isdir(path.parent):
        raise HostlessError(f"there is no folder for {typed!r}; make it, or name another file")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise HostlessError(f"{typed!r} may not be written; name another file")
    return path


def write_json(path: Path, result: object) -> None:
    try:
        path.write_text(to_json(result) + "\n", encoding="utf-8")
    except OSError as error:
        raise HostlessError(
            f"cannot write {str(path)!r}: {error.strerror}; name another file"
        ) from None
