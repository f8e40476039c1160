"""A model in the Hugging Face cache. The Hub is asked only what the cache cannot settle.

The cache's layout is read directly, because importing the Hub's client would slow every start:

    models--OWNER--NAME/refs/main              the commit
                        snapshots/COMMIT/FILE  appears once FILE is whole
                        .no_exist/COMMIT/FILE  the commit has no FILE
                        trees/COMMIT.json      all of the commit's files, from newer clients
"""

import contextlib
import json
import os
import re
from pathlib import Path

from ...errors import HostlessError
from .files import TOOL_TEMPLATE

# Most models lack some of these, so their absence alone is no sign of an unfinished download.
_OPTIONAL = {
    "chat_template.jinja",
    "chat_template.json",
    "special_tokens_map.json",
    "generation_config.json",
}


def cache_folder() -> Path:
    environment = os.environ
    home = environment.get("HF_HOME") or os.path.join(
        environment.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
    )
    cache = (
        environment.get("HF_HUB_CACHE")
        or environment.get("HUGGINGFACE_HUB_CACHE")
        or os.path.join(home, "hub")
    )
    return Path(os.path.expandvars(os.path.expanduser(cache))).absolute()


class HubModel:
    """Every file comes from one commit: the cached one, or else the Hub's newest."""

    def __init__(self, hub_id: str) -> None:
        self._id = hub_id
        self._root = cache_folder() / f"models--{hub_id.replace('/', '--')}"
        self._commit = self._cached_commit()
        self._names = self._cached_names()
        self._listed_by_hub = False
        self._failure: HostlessError | None = None

    def __str__(self) -> str:
        return self._id

    def is_cached(self) -> bool:
        return bool(self._commit)

    def find(self, name: str) -> Path | None:
        if self._is_downloaded(name):
            return self._path("snapshots", name)
        if self._commit and os.path.exists(self._path(".no_exist", name)):
            return None
        if self._is_downloaded(f"{name}.index.json"):  # the file exists only as shards
            return None
        if name == TOOL_TEMPLATE and not self._listed_by_hub:
            return None  # so few have one that it is worth no wait for the Hub
        try:
            names = self.names()
        except HostlessError:
            # Older clients left no record of absent files, and their caches must work offline.
            if name in _OPTIONAL:
                return None
            raise
        if name not in names:
            self._record(self._path(".no_exist", name), "")
            return None
        from .download import download_file

        return download_file(self._id, self._commit, name, self._root.parent)

    def names(self) -> list[str]:
        if self._failure:
            raise self._failure  # one wait for an unreachable Hub is enough
        if self._names is None:
            from .download import list_files

            try:
                commit, self._names = list_files(self._id, self._commit)
            except HostlessError as error:
                self._failure = error
                raise
            self._listed_by_hub = True
            if not self._commit:
                self._commit = commit
                self._record(self._root / "refs" / "main", commit)
        return self._names

    def _path(self, kind: str, name: str) -> Path:
        return self._root / kind / self._commit / name

    def _is_downloaded(self, name: str) -> bool:
        return bool(self._commit) and os.path.isfile(self._path("snapshots", name))

    def _cached_commit(self) -> str:
        with contextlib.suppress(OSError, ValueError):
            commit = (self._root / "refs" / "main").read_text().strip()
            if re.fullmatch("[0-9a-f]{40}", commit):
                return commit
        return ""

    def _cached_names(self) -> list[str] | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            tree = json.loads((self._root / "trees" / f"{self._commit}.json").read_bytes())
            if tree["format_version"] == 1:
                return list(tree["files"])
        return None

    @staticmethod
    def _record(path: Path, text: str) -> None:
        with contextlib.suppress(OSError):  # a read-only cache costs only a question next time
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
