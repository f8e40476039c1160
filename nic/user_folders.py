"""Where Hostless keeps a user's files, by the XDG convention."""

import os
from pathlib import Path


def cache_home() -> Path:
    return _folder("XDG_CACHE_HOME", "~/.cache")


def config_home() -> Path:
    return _folder("XDG_CONFIG_HOME", "~/.config")


def state_home() -> Path:
    return _folder("XDG_STATE_HOME", "~/.local/state")


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(default), "hostless")
