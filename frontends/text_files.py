"""Reads a small text file that a flag names, as any editor saves it."""

import codecs
import io
import os

from ..errors import HostlessError

LARGEST_BYTES = 1 << 20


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
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), "utf-16" if wide else "utf-8-sig").read()
        if "\0" not in text:
            return text
    except UnicodeError:
        pass
    raise HostlessError(f"{name} is not text in UTF-8, or in UTF-16 with a BOM; save it as UTF-8.")
