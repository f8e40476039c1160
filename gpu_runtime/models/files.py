"""Reading a model's small files, however they were saved, and saying what is wrong with them."""

import codecs
import json
from pathlib import Path
from typing import Any, Protocol

from ...errors import HostlessError

TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
MAX_TEXT_BYTES = 256 << 20
_MAX_QUOTED = 120
_LFS_POINTER = b"version https://git-lfs"


class ModelFiles(Protocol):
    """Where a model's files come from. `str()` of it names the model in a message."""

    def find(self, name: str) -> Path | None:
        """The file on disk, or None if the model has no such file."""

    def names(self) -> list[str]:
        """The model's files, for explaining why a needed one is missing."""


def quoted(value: object) -> str:
    """A value from a file or the command line, made fit for a one-line message."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."


def shown(path: Path | str) -> str:
    return str(path) if str(path).isprintable() else repr(str(path))


def damaged(path: Path, cause: str) -> HostlessError:
    # The Hub's client trusts its cache, so only the removal of the blob makes it fetch again.
    target = shown(path.resolve()) if path.is_symlink() else "it"
    return HostlessError(f"{shown(path)} {cause}; delete {target} and download the model again")


def unreadable(path: Path, error: OSError) -> HostlessError:
    return HostlessError(
        f"cannot read {shown(path)} ({error.strerror}); check that it exists and is readable"
    )


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise HostlessError(
            f"{shown(path)} is a git-LFS pointer and not the file itself; "
            "run `git lfs pull` in its folder"
        )


def read_utf8(path: Path) -> bytes:
    """The file as UTF-8 with no byte-order mark."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise damaged(path, f"is larger than {MAX_TEXT_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    refuse_lfs_pointer(path, data)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise HostlessError(
            f"{shown(path)} is not UTF-8 text at byte {error.start}; save it as UTF-8"
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_utf8(path))
    except (ValueError, RecursionError) as error:
        raise HostlessError(
            f"{shown(path)} is not valid JSON ({error}); correct it or download it again"
        ) from None
    if not isinstance(document, dict):
        raise damaged(path, "does not hold a JSON object")
    return document
