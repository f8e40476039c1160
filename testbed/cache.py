"""Where the testbed keeps what it builds, and its state."""

from pathlib import Path

from ..errors import HostlessError
from ..nic.user_folders import cache_home


def cache_folder() -> Path:
    return cache_home().resolve()


def unwritable(error: OSError) -> HostlessError:
    return HostlessError(
        f"Cannot write to {cache_folder()} ({error.strerror}); "
        "set XDG_CACHE_HOME to another folder."
    )
