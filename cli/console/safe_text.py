"""Keeps text from elsewhere from acting on the terminal, or from stopping the command."""

import io
import sys

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_SHOWN = {code: f"\\x{code:02x}" for code in _CONTROLS if chr(code) not in "\n\t"} | {0x0D: ""}


def harmless(text: str) -> str:
    """Control characters are spelt out one by one, so it does not matter where text was cut."""
    return text.translate(_SHOWN)


def tolerate_any_character() -> None:
    """Whatever the locale: a byte or a character that it lacks becomes a question mark."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
