"""Sizes in bytes, as people write them. The command line imports this, so it stays light."""

import re
from decimal import Decimal

PREFIXES = "kmgtp"
LARGEST = 2**60
_SIZE = re.compile(
    r"(\d{1,20}(?:\.\d{0,9})?|\.\d{1,9})\s*(?:([kmgtp])(i?)(b?)|b|bytes?)?", re.ASCII
)


def parse_size(text: str) -> int:
    """G and GiB are 2**30, as for `dd`, and GB is 10**9. Raises ValueError."""
    if match := _SIZE.fullmatch(text.strip().lower().replace("_", "")):
        number, prefix, binary, byte = match.groups()
        base = 1000 if byte and not binary else 1024
        size = Decimal(number) * base ** (PREFIXES.index(prefix) + 1 if prefix else 0)
        if 1 <= size <= LARGEST and (prefix or size % 1 == 0):
            return int(size)
    raise ValueError(f"{text!r} is no size such as 512MiB, 64G or 1.5TB")


def shown(size: int) -> str:
    power = min(len(PREFIXES), max(0, size.bit_length() - 1) // 10)
    unit = f"{PREFIXES[power - 1].upper()}iB" if power else "bytes"
    return f"{round(size / 1024**power, 1):g} {unit}"
