"""The log's format. A line that starts at the margin is always the start of a record."""

import logging
from typing import Any

from ..errors import HostlessError


class Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        """An exception's message may quote a user's text, line breaks and all."""
        lines = super().formatException(ei).split("\n")
        return "\n".join(f"  {HostlessError(line).one_line()}" for line in lines)


def to_stderr(speaker: str = "") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(f"%(asctime)s %(levelname)s {speaker}%(message)s", "%H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("hostless").setLevel(logging.INFO)
