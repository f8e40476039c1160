"""Decides whether a model's name means a folder or a Hub id."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...errors import HostlessError
from .files import ModelFiles, quoted, shown, unreadable
from .hub_cache import HubModel
from .missing import GGUF

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Folder:
    path: Path

    def __str__(self) -> str:
        return shown(self.path)

    def find(self, name: str) -> Path | None:
        path = self.path / name
        try:
            path.lstat()  # a dangling link is found, so that reading it names the fault
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(path, error) from None
        return path

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise unreadable(self.path, error) from None


def locate(name: str) -> ModelFiles:
    """Only a name that cannot be a mistyped path is ever sent to the Hub."""
    if not name.strip():
        raise HostlessError("the model's name is empty; give a folder or a Hub id, OWNER/NAME")
    for spelling in (name, name.strip()):
        path = os.path.expanduser(spelling)
        if os.path.isdir(path):
            return Folder(Path(path).absolute())
    if os.path.exists(path):
        advice = GGUF if path.endswith(".gguf") else "is a file; give the model's folder"
        raise HostlessError(f"{shown(path)} {advice}")
    if "://" in name:
        raise HostlessError(f"{quoted(name)} is a URL; give the model's Hub id, OWNER/NAME")
    hub_id = path.rstrip("/")
    if not _HUB_ID.fullmatch(hub_id):
        raise HostlessError(
            f"there is no folder {shown(path)}; give a model's folder or a Hub id, OWNER/NAME"
        )
    model = HubModel(hub_id)
    owner = hub_id.partition("/")[0]
    if os.path.isdir(owner) and not model.is_cached():
        raise HostlessError(
            f"there is no folder {path}, though {owner}/ exists; check the spelling, "
            "or start from another directory if you mean the model on the Hub"
        )
    return model
