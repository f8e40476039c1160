"""Gathers the API keys. A source that gives none is an error, never an open server.

No message here quotes a key.
"""

import logging
import os
import re
from collections.abc import Sequence

from ..errors import HostlessError
from ..frontends.text_files import read_text

log = logging.getLogger(__name__)

VARIABLE = "HOSTLESS_API_KEY"
VLLM_VARIABLE = "VLLM_API_KEY"
SHORTEST_SAFE_KEY = 16
LONGEST_KEY = 4096  # half of what a header may hold

_COMMENT = re.compile(r"(^|\s)#.*")
# These would mean a table or a setting, of which the whole line is surely not the key.
_NOT_ONE_KEY = re.compile(r"""[^!-~]|[,;"']|^[A-Z_]+KEYS?=[^=]""")


def gather_keys(given: Sequence[str], files: Sequence[str]) -> list[str]:
    """The variable counts only with neither flag. It is taken out, so no child inherits it."""
    from_environment = os.environ.pop(VARIABLE, None)
    keys = [_checked(key, "--api-key") for key in given]
    for path in files:
        keys += read_key_file(path)
    if from_environment is not None and not keys:
        keys.append(_checked(from_environment, VARIABLE))
    keys = list(dict.fromkeys(keys))
    if keys:
        log.info("API keys: %d", len(keys))
    elif os.environ.get(VLLM_VARIABLE):
        log.warning("%s is ignored, so no key is needed; set %s instead", VLLM_VARIABLE, VARIABLE)
    if short := [str(n) for n, key in enumerate(keys, 1) if len(key) < SHORTEST_SAFE_KEY]:
        log.warning(
            "Short enough to guess: API key %s; `openssl rand -hex 32` makes one", ", ".join(short)
        )
    return keys


def read_key_file(path: str) -> list[str]:
    keys = []
    for number, line in enumerate(read_text(path, "--api-key-file").split("\n"), 1):
        # Files that were joined have a mark at the start of each.
        key = _COMMENT.sub("", line.removeprefix("\N{BYTE ORDER MARK}")).strip()
        where = f"Line {number} of --api-key-file {path}"
        if _NOT_ONE_KEY.search(key):
            raise HostlessError(
                f"{where} is not one key; write each alone on its line, in ASCII, with no name, "
                "quotes, comma, semicolon or space, and put `#` before a comment."
            )
        if key:
            keys.append(_checked(key, where))
    if not keys:
        raise HostlessError(f"--api-key-file {path} holds no key; write one on each line.")
    return keys


def _checked(text: str, source: str) -> str:
    key = text.removeprefix("\N{BYTE ORDER MARK}").strip()
    if not key:
        raise HostlessError(f"{source} is empty; give it a key, or leave it out to need none.")
    if not key.isprintable() or len(key.encode()) > LONGEST_KEY:
        raise HostlessError(
            f"{source} is not one line of at most {LONGEST_KEY} printable bytes; for several "
            "keys, use --api-key-file."
        )
    return key
