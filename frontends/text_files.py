"""Reads a small text file that a flag names, as any editor saves it."""

import codecs
import io
import os

from ..errors import HostlessError

LARGEST_BYTES = 1 << 20


def encoding_of(start: bytes) -> str:
    """UTF-8, unless a byte-order mark says UTF-16, as Windows PowerShell's `>` does."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: str, flag: str) -> str:
    """Its line ends become newlines. No error quotes what it holds."""
    name = f"{flag} {path}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            raw = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise HostlessError(f"Cannot read {name} ({error.strerror}); check the path.") from None
    if len(raw) > LARGEST_BYTES:
        raise HostlessError(f"{name} is over {LARGEST_BYTES >> 20} MiB; check the path.")
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding_of(raw)).read()
        if "\0" not in text:
            return text
    except UnicodeError:
        pass
    raise HostlessError(f"{name} is not text in UTF-8, or in UTF-16 with a BOM; save it as UTF-8.")
