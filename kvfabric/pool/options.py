"""A pool's settings. The command line imports this, so it stays light."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class PoolOptions:
    memory: int
    disk: Path | None = None
    disk_size: int = 0
    shutdown_timeout: float = 30.0
